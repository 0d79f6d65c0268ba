import pytest

import jaxsumm
from jaxsumm.experiments.report import page
from tests.support import command
from tests.support.reports import HEADLINES, REFERENCES, SOURCES, SUITE, gain
from tests.support.studies import write_ablation, write_invented_results


@pytest.fixture(scope="session")
def reported(tmp_path_factory, spacy_model):
    folder = tmp_path_factory.mktemp("ablation")
    write_ablation(folder, SOURCES, REFERENCES, HEADLINES, {"theirs": ["rates"] * 6}, {"data.spacy_model": spacy_model})
    jaxsumm.report(folder, spacy_model)
    return folder


@pytest.fixture(scope="session")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    write_invented_results(folder, SUITE, gain)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "_usual_tagger", lambda *_: None)
        command.jaxsumm("report", folder, "--difference", 12)
    return folder

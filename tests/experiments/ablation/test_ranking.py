import pytest

from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.report import score_tables
from tests.support.reports import BEST, SUITE, gain
from tests.support.studies import write_invented_results


def test_the_best_run_is_chosen_on_validation_and_the_whole_split_counts_once_all_have_it(tmp_path):
    def best():
        return load_study(tmp_path).runs_by_validation[0]

    suite = SUITE | {"grid": {"rl.learning_rate": [0.001], "rl.kl_weight": [0, 0.1]}}
    folder = write_invented_results(tmp_path, suite, gain)
    assert best()[:3] == (BEST, 1, pytest.approx(56))
    assert (folder.path / "results/test" / f"{best().folder.removeprefix('runs/')}.json").exists()
    assert score_tables.best_run(load_study(tmp_path), "out/").endswith(
        f"ROUGE-L 56.00. Its folder is out/{best().folder}"
    )

    write_invented_results(tmp_path, suite, lambda config: 0 if config.runs("rl") else 0.5, "valid")
    write_invented_results(tmp_path, suite, gain)
    assert best().variant == "no-rl"
    assert best().score > 70
    (folder.path / "results/valid/no-rl/seed-2.json").unlink()
    assert best().variant == BEST


def test_the_metric_that_all_variants_validate_with_decides(tmp_path):
    for variants, measure in (
        ({"a": {}, "b": {}}, "rouge2"),
        ({"a": {}, "b": {"validation.metric": "rouge1"}}, "rougeL"),
    ):
        suite = {"base": "tiny", "seeds": 1, "settings": {"validation.metric": "rouge2"}, "variants": variants}
        study = load_study(write_invented_results(tmp_path / measure, suite, gain, "valid", examples=4).path)
        assert study.deciding_measure == measure
        assert study.runs_by_validation[0].score == pytest.approx(
            max(study[name].values(measure).mean() for name in "ab")
        )
    assert "With one seed" in score_tables.detectable(study)


def test_greedy_validation_does_not_rank_runs_that_decode_differently(tmp_path):
    suite = {"base": "tiny", "seeds": 1, "settings": {"validation.greedy": True}, "grid": {"decode.beam_size": [1, 4]}}
    study = load_study(write_invented_results(tmp_path, suite, gain, examples=4).path)
    assert study.runs_by_validation == []
    assert "--split valid" in score_tables.best_run(study)

import re
from dataclasses import replace

from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.report import figures
from jaxsumm.experiments.report.figures import heat_map
from tests.support.reports import BEST, ODD, REFERENCES, SOURCES, gain, table
from tests.support.studies import write_ablation, write_invented_results


def drawn_texts(drawing):
    """Each text of a figure, with where it starts."""
    found = re.findall(r"<!-- (.*?) -->\s*<g [^>]*?translate\(([-\d.]+) ([-\d.]+)\)", drawing.files["svg"].decode())
    return [(text, float(x), float(y)) for text, x, y in found]


def test_a_name_is_drawn_as_it_is_written(reported):
    for name in "differences", "rouge2-by-length":
        assert f"<!-- {ODD.replace('&', '&amp;').replace('<b>', '&lt;b&gt;')} -->" in (
            reported / "figures" / f"{name}.svg"
        ).read_text("utf-8")


def test_the_points_of_a_large_grid_can_be_told_apart(tmp_path):
    names = [f"rl.baseline=leave-one-out rl.samples={count} rl.learning_rate=0.0001" for count in range(2, 12)]
    study = load_study(write_ablation(tmp_path, SOURCES, REFERENCES, {name: [REFERENCES] for name in names}).path)
    assert len({figures.colours(study)[name] for name in names}) == 10
    drawn = figures.differences(study).files["svg"].decode()
    assert [count for count in range(2, 12) if f"rl.samples={count} -->" in drawn] == list(range(3, 12))


def test_each_cell_of_the_heat_map_stands_at_its_two_values(grid):
    texts, scores = drawn_texts(heat_map(load_study(grid))), table(grid, "scores")
    places = {text: (x, y) for text, x, y in texts}
    for rate in "0.001", "0.003":
        for weight in "0", "0.01", "0.1":
            x, y = places[f"{float(scores[f'rl.learning_rate={rate} rl.kl_weight={weight}']['ROUGE-L']):.2f}"]
            assert min(("0", "0.01", "0.1"), key=lambda tick: abs(places[tick][0] - x)) == weight
            assert min(("0.001", "0.003"), key=lambda tick: abs(places[tick][1] - y)) == rate
    assert f"+{float(table(grid, 'differences')[BEST]['ROUGE-L']):.2f}*" in places


def test_a_third_key_gets_panels_an_unfinished_run_a_dash_and_one_key_no_heat_map(tmp_path):
    keys = {"rl.alpha": [0.5, 1], "rl.kl_weight": [0, 0.1], "batch_size": [4, 8, 16]}
    study = load_study(
        write_invented_results(tmp_path, {"base": "tiny", "seeds": 1, "grid": keys}, gain, examples=4).path
    )
    study.variants[1].trials.clear()
    study.variants[1].folders.clear()
    texts = [text for text, *_ in drawn_texts(heat_map(study))]
    assert [text for text in texts if "=" in text] == [f"batch_size={size}" for size in keys["batch_size"]]
    assert (texts.count("–"), texts.count("reference")) == (1, 1)
    points = [point for point in study.grid if (point.values["rl.alpha"], point.values["batch_size"]) == ("1", "4")]
    assert heat_map(replace(study, grid=points)) is None

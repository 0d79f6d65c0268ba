import pytest

from jaxsumm import UserError, load_config, train
from jaxsumm.config.loading import sized_for
from jaxsumm.experiments.ablation.dry_run import plan
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.runner import resumed_variants
from jaxsumm.experiments.ablation.suite import load_suite
from jaxsumm.experiments.study import Texts
from jaxsumm.run.folder import Run
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.request import Request
from tests.support.runs import SETTINGS

GROWING = {
    "from_pairs": {1000: {"ml.dropout": 0.1, "model": {"encoder_size": 64}}, 200: {"ml.dropout": 0.2, "ml.epochs": 2}},
    "rl.min_pairs": 500,
}


@pytest.mark.parametrize(
    ("pairs", "dropout", "width", "steps", "phases"),
    [
        (199, 0, 48, 100, ("ml",)),
        (200, 0.2, 48, None, ("ml",)),
        (500, 0.2, 48, None, ("ml", "rl")),
        (1000, 0.1, 64, None, ("ml", "rl")),
    ],
)
def test_every_size_that_a_corpus_reaches_is_applied_smallest_first(pairs, dropout, width, steps, phases):
    sized = sized_for(load_config("tiny", GROWING), pairs)
    assert (sized.ml.dropout, sized.model.encoder_size, sized.ml.steps, sized.phases) == (dropout, width, steps, phases)
    assert sized == load_config("tiny", GROWING | {"corpus_pairs": pairs}) == sized_for(sized, 10**9)


def test_what_a_user_sets_holds_at_every_size():
    config = load_config(load_config("tiny", GROWING), ["ml.dropout=0", "rl.reward=rouge-2"])
    assert sized_for(config, 10).phases == ("ml", "rl")
    large = sized_for(config, 10**6)
    assert (large.ml.dropout, large.model.encoder_size) == (0, 64)


@pytest.mark.parametrize(
    ("setting", "has_rl"),
    [
        *((each, False) for each in ["rl.patience=null", "rl.learning_rate=0.1", "rl.samples=8", "rl.steps=null"]),
        *((each, True) for each in ["rl.steps=5", "rl.epochs=1", "rl.objective=lab:Ranking", "rl.min_pairs=10"]),
    ],
)
def test_only_a_key_that_asks_for_rl_brings_it_to_a_small_corpus(setting, has_rl):
    assert sized_for(load_config("small", [setting]), 5000).runs("rl") == has_rl
    variants = load_suite({"base": "small", "variants": {"only": {}}}, [setting]).variants
    assert sized_for(variants["only"], 5000).runs("rl") == has_rl


def test_the_only_phase_is_never_skipped():
    assert sized_for(load_config("tiny", GROWING | {"ml.steps": 0}), 10).phases == ("rl",)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("{many: {ml.dropout: 0}}", "counts of pairs"),
        ("{10: 3}", "counts of pairs"),
        ("{10: {data.vocab_size: 5}}", "cannot set data.vocab_size"),
        ("{10: {model.tags: [pos]}}", "before the corpus is read"),
        ("{10: {model.encoder_args.layers: 2}}", "before the corpus is read"),
        ("{10: {ml.dropout: 2}}", "ml.dropout must be"),
        ("{10: {ml.drop_out: 0}}", "did you mean ml.dropout"),
    ],
)
def test_a_wrong_entry_is_refused_before_any_corpus_reaches_it(given, message):
    with pytest.raises(UserError, match=message):
        load_config("tiny", [f"from_pairs={given}"])


def test_a_run_records_its_size_resumes_in_silence_and_hands_its_width_on(corpus, tmp_path, capfd):
    width = load_config("tiny", SETTINGS).model.encoder_size
    base = load_config("tiny", SETTINGS)
    growing = {"ml.steps": 2, "rl.steps": 2, "rl.min_pairs": 10**6, "model.encoder_size": 2}
    config = load_config(base, growing | {"from_pairs": {100: {"model.encoder_size": width}}})
    train(config, corpus, tmp_path / "run")
    said = capfd.readouterr().err
    assert "The RL phase is skipped" in said
    assert "rl.min_pairs=0 and a new --out" in said
    assert f"model.encoder_size={width}" in said
    assert Run(tmp_path / "run").config.phases == ("ml",)

    train(config, corpus, tmp_path / "run")
    said = capfd.readouterr().err
    assert "nothing left to train" in said
    assert "keeps its own settings" not in said

    with pytest.raises(UserError, match=r"rl\.steps is 0 there and 2 here"):
        train(config, corpus, tmp_path / "run", ["rl.min_pairs=0"])

    wider = load_config(config, {"from_pairs": {100: {"model.encoder_size": 2 * width}}})
    for _ in "begins", "resumes":
        assert train(wider, corpus, tmp_path / "next", init=tmp_path / "run").config.model.encoder_size == width
    assert "keeps its own settings" not in capfd.readouterr().err


def test_a_key_that_a_small_corpus_leaves_idle_is_named_once(corpus, capsys):
    typed = ["validation.metric=reward", "rl.min_pairs=9999", "rl.alpha=1", "rl.beta=2"]
    Request.checked("small", typed, None, None, StopRequest()).prepared(str(corpus))
    named = [line.split()[0] for line in capsys.readouterr().err.splitlines() if "has no effect" in line]
    assert named == ["rl.beta", "rl.alpha", "validation.metric"]


def test_a_change_that_variants_share_is_said_once(capsys):
    variants = {"a": {}, "b": {"ml.epochs": 1}, "large": {"ml.epochs": 2}}
    load_suite({"base": "small", "variants": variants}).sized_for({"a": 100, "b": 100, "large": 10**5})
    skips, takes = capsys.readouterr().err.splitlines()
    assert skips.startswith("Variants a, b: The RL phase is skipped")
    assert takes.startswith("Variant large: Settings chosen for 100,000 pairs: ")


@pytest.mark.parametrize(("changes", "rl"), [({}, " if there are 100,000 pairs or more"), ({"rl.min_pairs": 0}, "")])
def test_a_plan_without_a_corpus_says_which_phase_a_small_one_would_skip(tmp_path, changes, rl):
    steps = plan({"base": "small", "seeds": 1, "variants": {"plain": {}}}, tmp_path, changes)
    assert [*steps.values()] == [f"train ml, train rl{rl}, score on test"]


def test_a_row_that_is_added_for_rl_gets_it_and_a_begun_row_stays_without(tmp_path):
    first = load_suite({"base": "small", "variants": {"plain": {}}}).sized_for({"plain": 100})
    folder = Folder(tmp_path)
    folder.begin(first, "test", Texts([], [], False), {}, {}, {})
    suite = load_suite({"base": "small", "variants": {"plain": {}, "rl": {"rl.reward": "rouge-2"}}})
    assert [config.phases for config in resumed_variants(suite, folder).values()] == [("ml",), ("ml", "rl")]


@pytest.mark.parametrize(
    ("other", "has_rl"),
    [({"rl.steps": 0}, True), ({"rl.reward": "rouge-2"}, True), ({"rl.epochs": 1}, False), ({"ml.epochs": 1}, False)],
)
def test_a_suite_that_takes_rl_for_granted_keeps_it_on_a_small_corpus(other, has_rl):
    suite = load_suite({"base": "small", "variants": {"as-it-is": {}, "other": other}})
    assert sized_for(suite.variants["as-it-is"], 100).runs("rl") == has_rl


@pytest.mark.parametrize(
    ("base", "other", "changes", "named"),
    [
        ("small", {"rl.reward": "rouge-rp"}, [], ["ml, short"]),
        ("small", {"rl.reward": "rouge-rp"}, ["rl.min_pairs=0"], []),
        ("small", {"rl.epochs": 1}, [], []),
        ("tiny", {"rl.reward": "rouge-2"}, [], []),
    ],
)
def test_the_rows_that_gain_rl_from_another_are_named_in_one_line(tmp_path, capsys, base, other, changes, named):
    plan({"base": base, "seeds": 1, "variants": {"ml": {}, "short": {"ml.epochs": 1}, "rl": other}}, tmp_path, changes)
    lines = [line for line in capsys.readouterr().err.splitlines() if "rl.steps: 0" in line]
    assert [line.partition(" will have an rl phase")[0] for line in lines] == named

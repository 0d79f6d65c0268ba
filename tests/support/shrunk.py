"""jaxsumm with all of its work made small. `python -m tests.support.shrunk ARGUMENTS` is the command line so.

What a command or its own files set is left as it is.
"""

import fnmatch
from contextlib import contextmanager
from functools import wraps
from unittest import mock

from jaxsumm.cli import main
from jaxsumm.config import flatten, loading, read_yaml
from jaxsumm.training import schedules

STEPS = 2
# Every pair is longer than these limits, so all corpora give one shape, and their runs share compiled programs.
SHAPE = {
    "batch_size": 8,
    "length_buckets": 1,
    "data": {"max_source_tokens": 8, "max_target_tokens": 3, "vocab_size": 12},
    "decode": {"min_length": 1, "max_length": 3},
}
WIDTHS = {
    "model": dict.fromkeys(("embedding_size", "encoder_size", "decoder_size", "tag_embedding_size", "tag_size"), 8),
    "discriminator": {"embedding_size": 4, "filters": 4, "filter_widths": [1]},
}
# Of a preset, only these stay: they decide which files and phases a command needs.
KEPT = "base", "data.ldc_*", "model.pretrained", "model.tags", "*.epochs", "rl.min_pairs", "rl.reward"


def _tiny_preset(path):
    settings = flatten(read_yaml(path))
    if not path.is_relative_to(loading.PRESETS):
        return settings
    kept = {key: settings[key] for pattern in KEPT for key in fnmatch.filter(settings, pattern)}
    return kept if "base" in kept else kept | SHAPE | ({} if "model.pretrained" in kept else WIDTHS)


def _short_suite(path):
    """One seed; and of a shipped suite, the reference and one more row."""
    fields = read_yaml(path) | {"seeds": 1}
    if path.is_relative_to(loading.PRESETS) and (variants := fields.get("variants")):
        names = [*dict.fromkeys([fields.get("reference", next(iter(variants))), *variants])][:2]
        fields["variants"] = {name: variants[name] for name in names}
    return fields


@contextmanager
def short_training():
    total_steps = schedules.total_steps
    with (
        mock.patch.object(loading, "read_yaml", _tiny_preset),
        mock.patch.object(schedules, "total_steps", lambda *given: min(total_steps(*given), STEPS)),
    ):
        yield


@contextmanager
def shrunk():
    """Beside short training: suites are short, figures are saved blank, and a benchmark times its first case here."""
    from matplotlib.figure import Figure

    from jaxsumm.experiments.ablation import suite
    from jaxsumm.timing import bench, measure

    def first_case(sweep, cases=bench.Sweep.cases):
        return cases(sweep)[:1]

    @wraps(Figure.savefig)
    def save_blank(_, file, save=Figure.savefig, **options):
        save(Figure((1, 1)), file, **options)

    with (
        short_training(),
        mock.patch.object(suite, "read_yaml", _short_suite),
        mock.patch.object(Figure, "savefig", save_blank),
        mock.patch.object(bench.Sweep, "cases", first_case),
        mock.patch.object(bench, "_run_child", lambda _, arguments, __: measure.measure(**arguments)),
        mock.patch.multiple(measure, BATCHES_IN_THE_CORPUS=STEPS, matmul_rate=lambda *_: 1e11),
    ):
        yield


if __name__ == "__main__":
    with short_training():
        main()

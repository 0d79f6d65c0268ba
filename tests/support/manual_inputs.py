"""Small invented files, under the names that the manual gives to a reader's own."""

import csv
import gzip
import re
from pathlib import Path

from jaxsumm import load_config
from jaxsumm.config.loading import preset_names
from jaxsumm.demo.corpus import write_demo_corpus
from tests.support.manual import ROOT, blocks
from tests.support.runs import json_lines, write_json_lines
from tests.support.t5 import train_pieces, write_t5

SIZES = {"train": 30, "valid": 4, "test": 50, "duc": 4}  # Ratings take 50 test examples.


def write_inputs(folder):
    write_demo_corpus(folder / "corpus", pairs=200)
    pairs = iter({pair["target"]: pair for pair in json_lines(folder / "corpus/train.jsonl")}.values())
    splits = {split: [next(pairs) for _ in range(size)] for split, size in SIZES.items()}
    train, valid, test, duc = ([(pair["source"], pair["target"]) for pair in rows] for rows in splits.values())
    for split in "train", "valid", "test":
        write_json_lines(folder / f"corpus/{split}.jsonl", splits[split])

    tables = {"pairs.csv": ("source", "target"), "export.csv": ("lead", "headline"), "articles.csv": ("lead", "desk")}
    for name, header in tables.items():
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *train, *valid])

    lines = {"glove.6B.100d.txt": [word + " 0.5 -0.25" * 50 for word in ("the", "said")], "theirs.txt": ["News"] * 50}
    for source, target, rows in [
        ("sentences.txt", "references.txt", test),
        ("sumdata/train/train.article.txt.gz", "sumdata/train/train.title.txt.gz", train),
        ("sumdata/train/valid.article.filter.txt", "sumdata/train/valid.title.filter.txt", valid),
        ("sumdata/Giga/input.txt", "sumdata/Giga/task1_ref0.txt", test),
        *(("sumdata/DUC2004/input.txt", f"sumdata/DUC2004/task1_ref{number}.txt", duc) for number in range(4)),
    ]:
        lines[source], lines[target] = zip(*rows, strict=True)
    for split, rows in {"training": train + valid, "test": test}.items():
        for number, (source, target) in enumerate(rows):
            lines[f"nltk_data/corpora/reuters/{split}/{number}"] = [target.upper(), f"  {source}"]
    for page in ROOT.glob("docs/*.md"):
        for text in blocks(page, "yaml"):
            if named := re.match(r"# (\w+\.yaml)\n", text):
                lines[named[1]] = text.splitlines()
    for name, content in lines.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (gzip.open if name.endswith(".gz") else Path.open)(folder / name, "wt", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in content)

    pieces = train_pieces()
    for name in filter(None, (load_config(preset).model.pretrained for preset in preset_names())):
        write_t5(folder / name, pieces)  # A folder comes before the hub.
    for name in "bin", "examples":
        (folder / name).symlink_to(ROOT / name)

"""Generate news sentences and headlines from a grammar, so that the demo needs no download. None of it is true.

`[a|b|]` is a free choice. `{name}` is one of the PHRASES, drawn afresh each time, or one of the FACTS, drawn once for
a story. A fact may have several forms between slashes: `{name.1}` is its second. A headline uses only facts that
every sentence of its story states.
"""

import json
import random
import re
from pathlib import Path

MAX_SOURCE_TOKENS = 32
MAX_HEADLINE_TOKENS = 10

_CHOICE = re.compile(r"\[([^][]*)\]")
_SLOT = re.compile(r"\{(\w+)(?:\.(\d))?\}")
# Counts at least as many tokens as spaCy finds.
_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|\w+|'s|\S")


def write_demo_corpus(folder: Path, pairs: int = 4000, seed: int = 0) -> None:
    """Write `train.jsonl`, `valid.jsonl` and `test.jsonl`. The last two each take a twentieth of the pairs."""
    rng = random.Random(seed)
    headlines: dict[str, str] = {}  # Keyed by source, so that none is in two splits.
    while len(headlines) < pairs:
        source, headline = _story(rng)
        if len(_TOKEN.findall(source)) <= MAX_SOURCE_TOKENS and len(_TOKEN.findall(headline)) <= MAX_HEADLINE_TOKENS:
            headlines[source] = headline
    lines = [json.dumps({"source": source, "target": headline}) + "\n" for source, headline in headlines.items()]
    held_out = max(pairs // 20, 1)
    splits = {"valid": lines[:held_out], "test": lines[held_out : 2 * held_out], "train": lines[2 * held_out :]}
    folder.mkdir(parents=True, exist_ok=True)
    for name, split in splits.items():
        (folder / f"{name}.jsonl").write_text("".join(split), encoding="utf-8")


def _story(rng: random.Random) -> tuple[str, str]:
    """A sentence and a headline that tell the same facts."""
    facts: dict[str, list[str]] = {}

    def fill(slot: re.Match[str]) -> str:
        name, form = slot[1], int(slot[2] or 0)
        if name in PHRASES:
            return expand(rng.choice(PHRASES[name]))
        if name not in facts:
            facts[name] = expand(rng.choice(FACTS[name])).split("/")
        return facts[name][form]

    def expand(template: str) -> str:
        while _CHOICE.search(template):
            template = _CHOICE.sub(lambda choice: rng.choice(choice[1].split("|")), template)
        return _SLOT.sub(fill, template)

    sources, headlines = rng.choice(STORIES)
    source, headline = expand(rng.choice(sources)), expand(rng.choice(headlines))
    return _polish(source) + ".", _polish(headline)


def _polish(text: str) -> str:
    text = re.sub(r"\ba (?=[aeio])", "an ", text)
    return text[0].upper() + text[1:]


PHRASES: dict[str, list[str]] = {
    # Over ten thousand of each, so that most names in the test set are new and must be copied.
    "brand": [
        "[Al|Bre|Cal|Dov|El|Fen|Gal|Hex|Ist|Jun|Kel|Lum|Mav|Nor|Orv|Pel|Quin|Ryl|Sol|Tav|Ulm|Vey|Wex|Xan|Yel|Zor]"
        "[a|e|i|o|u][b|d|l|m|n|r|s|t|v|z|nd|nt|lv|st|rn][a|ex|ia|ica|io|is|ix|on|ora|os|ium|yx|ent|ara]"
    ],
    "town": [
        "[Ash|Bram|Cald|Dun|Esk|Farn|Glen|Hal|Ing|Kirk|Lang|Mar|Neth|Ock|Pen|Ros|Stan|Thorn|Ul|Wen|Yar|Bel|Cran|Tor]"
        "[a|e|i|o][l|n|r|s|m|ck|th|ll][by|bury|combe|dale|field|ford|gate|haven|holm|mere|mouth|stead|ton|wick|worth]"
    ],
    "suffix": ["[ Corp| Inc| Group| Holdings| Industries| Ltd|||]"],
    "firm": [
        "{company}{suffix}",
        "{company}{suffix}",
        "{trade} {company}{suffix}",
        "{company}{suffix}, a {trade} based in {town},",
        "{company}{suffix}, [which competes with|once a unit of|a supplier to|a partner of] {brand},",
        "{company}{suffix}, which employs {hundreds} people,",
        "{brand}'s [main|smaller|larger] rival {company}",
    ],
    "day": ["on [Monday|Tuesday|Wednesday|Thursday|Friday]"],
    "when": [" {day}", " {day}", "[ this week| last week| today| late yesterday|]"],
    "said": ["[said|said|announced|confirmed]{when} [that |]"],
    "month": ["[January|February|March|April|May|June|July|August|September|October|November|December]"],
    "few": ["[two|three|four|five|six|seven|eight|nine]"],
    "tens": ["[1|2|3|4|5|6|7|8|9][0|1|2|3|4|5|6|7|8|9]"],
    "hundreds": ["{tens}0", "[1|2|3|4|5|6],[1|2|3|4|5|6|7|8|9]00"],
    "aside": [
        "",
        "",
        ", according to [a statement|a regulatory filing|people familiar with the matter]",
        ", sending its shares [up|down] {few} percent",
        ", {few} [weeks|months] after a similar move by {brand}",
        ", in a move that [surprised analysts|was widely expected|investors had urged]",
    ],
    "lead": ["", "", "", "after [months of talks|a difficult year|a review of its business], "],
    "officials": ["[officials|local authorities|emergency services|police] said{when}"],
    "pressure": ["[rising costs|weak demand|fierce competition|a slump in exports|higher energy prices]"],
}

FACTS: dict[str, list[str]] = {
    "company": ["{brand}"],
    "other": ["{brand}"],
    "place": ["{town}"],
    "elsewhere": ["{town}"],
    "trade": [
        "[carmaker|chipmaker|drugmaker|insurer|retailer|airline|brewer|steelmaker|lender|publisher|miner]",
        "[software|shipping|energy|food|chemicals] [company|group]",
    ],
    "sum": ["${tens}[|0] million", "$[1|2|3|4|5|6|7].[1|2|3|4|5|6|7|8|9] billion"],
    "percent": ["[1|2|3|4][0|1|2|3|4|5|6|7|8|9]"],
    "rate": ["[2|3|4|5|6|7].[1|2|3|4|5|6|7|8|9]"],
    "count": ["{hundreds}"],
    "small": ["{few}", "[1|2][0|1|2|3|4|5|6|7|8|9]"],
    "years": ["{few}"],
    "period": ["[first|second|third|fourth]-quarter", "[annual|quarterly]"],
    "figure": ["[net profit|net income|earnings]/profit", "[revenue|turnover]/revenue"],
    "moved": [
        "[rose|climbed|increased|grew]/rises/up/rise",
        "[jumped|soared|surged]/jumps/up/jump",
        "[fell|declined|slipped|dropped]/falls/down/fall",
        "[plunged|tumbled|slumped]/slumps/down/slump",
    ],
    "changed": ["[raised|increased|lifted]/raises", "[lowered|reduced|trimmed]/cuts"],
    "outlook": ["[dividend|profit forecast|sales target]"],
    "site": ["[factory|warehouse|research centre|data centre|refinery|laboratory]"],
    "goods": ["[trucks|heaters|batteries|laptops|bicycles|toys|scooters|ovens|phones]"],
    "supply": ["[turbines|buses|trains|radar systems|ferries|solar panels|engines]"],
    "offence": ["[fixing prices|misleading customers|polluting a river|leaking customer data|underpaying staff]"],
    "indicator": ["[unemployment|the jobless rate]/jobless rate", "[inflation|annual inflation]/inflation"],
    "edged": ["[rose|climbed|edged up]/rises/up", "[fell|eased|edged down]/falls/down"],
    "disaster": [
        "[flooding|a flash flood]/flood",
        "a [wildfire|forest fire]/wildfire",
        "a [powerful|violent] storm/storm",
        "a [landslide|mudslide]/landslide",
        "a [strong earthquake|powerful earthquake]/quake",
    ],
    "workers": ["[teachers|nurses|bus drivers|dockers|pilots|postal workers|miners]"],
    "demand": ["[pay|wages|salaries]/pay", "[pensions|retirement benefits]/pensions", "planned layoffs/job cuts"],
    "project": ["[bridge|stadium|tram line|hospital|library|wind farm|airport terminal|ring road]"],
    "voted": ["[approved|backed|voted for]/approves", "[turned down|thrown out|voted against]/rejects"],
    "find": ["[shipwreck|burial site|temple|mosaic|fortress|coin hoard]"],
    "score": ["[3|4|5]-[0|1|2]", "[2-1|2-0|1-0]"],
    "stage": ["[final|playoffs|semifinals]"],
}

# Each story: the shapes of its sentence, and those of its headline.
STORIES: list[tuple[list[str], list[str]]] = [
    (
        [
            "{lead}{firm} {said}it [would|had agreed to] [acquire|purchase|take over] {other}{suffix} for {sum}{aside}",
            "{other}{suffix} [will be|is to be] [acquired|taken over] by {company}{suffix} in a deal worth {sum}, the"
            " two companies said{when}",
            "{firm} [won|has won] the bidding for {other} with an offer of {sum}, beating {brand}",
        ],
        ["{company} to buy {other} for {sum}", "{company} [to buy|buys] {other}[ for {sum}| in {sum} deal|]"],
    ),
    (
        [
            "{firm} {said}its {period} {figure} {moved} {percent} percent[ to {sum}| from a year earlier|]{aside}",
            "{period} {figure} at {company}{suffix} {moved} [by |]{percent} percent, the {trade} said{when}",
            "while {brand} reported little change, {company} {said}{period} {figure} {moved} {percent} percent",
        ],
        ["{company} [{period} |]{figure.1} [{moved.1}|{moved.1}|{moved.2}] {percent} percent"],
    ),
    (
        [
            "{lead}{firm} {said}it [would|planned to] [eliminate|shed] {count} [positions|jobs] in {place}{aside}",
            "[about|some] {count} [employees|workers] in {place} will lose their jobs at {company}{suffix}, which"
            " blamed {pressure}",
            "hit by {pressure}, {firm} will lay off {count} of its [staff|workers] in {place} by {month}",
        ],
        ["{company} [to cut|to cut|cuts] {count} jobs[ in {place}| in {place}|]"],
    ),
    (
        [
            "{lead}{firm} {said}it would [construct|set up] a {site} [in|near] {place}, creating {count} jobs",
            "{place} has been chosen over {town} as the site of a new {sum} {site} for {company}{suffix}",
            "{firm} will [spend|invest] {sum} to put up a {site} in {place}{aside}",
        ],
        ["{company} to build {site} in {place}", "{company} [to build {site} in {place}|plans {place} {site}]"],
    ),
    (
        [
            "{firm} {said}it would [shut|shut down|stop work at] its {site} in {place}, citing {pressure}",
            "the {site} that {company}{suffix} has run in {place} for {tens} years will be shut in {month}{aside}",
        ],
        ["{company} to close [{place} {site}|{place} {site}|{site} in {place}]"],
    ),
    (
        [
            "{firm} {said}it was recalling [about |]{count} {goods} because of [a fire risk|faulty wiring|a defect]",
            "[about|nearly] {count} {goods} made by {company}{suffix} are being recalled after {few} complaints, safety"
            " regulators said{when}",
        ],
        ["{company} [recalls|recalls|to recall] {count} {goods}"],
    ),
    (
        [
            "{lead}{firm} {changed} its {outlook}{when}{aside}",
            "{firm} {said}it had {changed} its {outlook} for the [second|third] time in {few} years",
        ],
        ["{company} {changed.1} {outlook}"],
    ),
    (
        [
            "{firm} {said}it had [received|secured|been awarded] a {sum} contract to supply {supply} to {place}",
            "{place} has ordered {supply} worth {sum} from {company}{suffix}, passing over a bid by {brand}",
        ],
        ["{company} wins {sum} [order|contract] [for {supply}|for {supply}|from {place}]"],
    ),
    (
        [
            "[regulators|a court in {town}] ordered {company}{suffix}{when} to pay {sum} for {offence}",
            "{firm} must pay a penalty of {sum} for {offence}, [regulators|a judge in {town}] ruled{when}",
        ],
        ["{company} fined [{sum} |{sum} |]for {offence}"],
    ),
    (
        [
            "{firm} [filed a lawsuit|began legal action] against {other}{suffix}{when}, claiming that it copied"
            " patented {goods}",
            "{other}{suffix} is being taken to court by {company} in a dispute over patents for {goods}",
        ],
        ["{company} sues {other} [over patents|over patents|in patent dispute]"],
    ),
    (
        [
            "the {place} central bank {changed} its [key|main|benchmark] interest rate to {rate} percent{when}[, its"
            " first move since {month}|, surprising markets|]",
            "policymakers in {place} {changed} interest rates to {rate} percent{when}, while {town} left its own"
            " unchanged",
        ],
        ["{place} [central bank |]{changed.1} rates to {rate} percent"],
    ),
    (
        [
            "{indicator} in {place} {edged} to {rate} percent in {month}, [official figures|new data] showed{when}",
            "the {place} statistics office {said}{indicator} {edged} to {rate} percent, against [2|3|4|5] percent in"
            " {town}",
        ],
        ["{place} {indicator.1} [{edged.1}|{edged.1}|{edged.2}] to {rate} percent"],
    ),
    (
        [
            "{disaster} forced [about |more than |]{count} people to leave their homes in {place}, {officials}",
            "[some|at least] {count} residents of {place}, {tens} miles from {town}, were evacuated after {disaster}"
            " struck the area",
        ],
        ["{count} flee {disaster.1} in {place}", "{disaster.1} forces {count} from homes in {place}"],
    ),
    (
        [
            "{small} people were injured when a [bus|coach] bound for {town} overturned near {place}, {officials}",
            "a [bus|coach] carrying {tens} [tourists|commuters] left the road outside {place}{when}, injuring {small}",
        ],
        ["{small} [hurt|hurt|injured] in [{place} bus crash|bus crash near {place}]"],
    ),
    (
        [
            "{workers} in {place} [walked off the job|stopped work]{when} in a dispute over {demand}[, union leaders"
            " said|]",
            "talks on {demand} broke down{when}, and [about|some] {count} {workers} began a walkout in {place}",
        ],
        ["{place} {workers} strike over {demand.1}", "{workers} [in {place} |]strike over {demand.1}"],
    ),
    (
        [
            "the {place} city council has {voted} a plan for a {sum} {project}[ after {few} hours of debate|]",
            "despite pressure from neighbouring {town}, councillors in {place} have {voted} a proposed {project}",
        ],
        ["{place} [council |]{voted.1} {project}[ plan| plan|]"],
    ),
    (
        [
            "archaeologists [have uncovered|have unearthed|have discovered] an ancient {find} near {place}, the"
            " university of {town} said{when}",
            "a {find} dating back {years} thousand years has come to light during [roadworks|a survey] in {place}",
        ],
        ["ancient {find} [found|found|discovered] [near|in] {place}"],
    ),
    (
        [
            "{place} [defeated|overcame|saw off] {elsewhere} {score}{when} to [earn|secure] a place in the {stage}[,"
            " where they meet {town}|]",
            "{elsewhere} lost {score} [at home |]to {place}{when}, sending the winners into the {stage}",
        ],
        ["{place} beat {elsewhere} [{score} |]to reach {stage}"],
    ),
]

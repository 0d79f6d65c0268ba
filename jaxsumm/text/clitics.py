"""The words that lean on the one before, as "n't" and "'s" do, and what to print when they have nothing to lean on."""

from jaxsumm.text.tokens import NEGATION

_SUBJECTS = "i you he she it we they who what that there"
# Each clitic: the word that it stands for, and the words that take it.
_SHORT_FOR = {
    NEGATION: ("not", "do does did is are was were has have had could would should might must need ca wo sha"),
    "'re": ("are", "you we they who what"),
    "'ve": ("have", "i you we they who could would should might must"),
    "'ll": ("will", _SUBJECTS),
    "'d": ("would", _SUBJECTS),
    "'m": ("am", "i"),
}
CLITICS = frozenset({*_SHORT_FOR, "'s"})
WHOLE_VERBS = {"ca": "can", "wo": "will", "sha": "shall", "ai": "is"}
NEGATED_STEMS = {"can": "ca", "will": "wo", "shall": "sha"}
NEVER_POSSESS = frozenset(
    "a an and as at by for from has in is its of on or says the to was with".split()  # noqa: SIM905
)


def after_host(host: str, clitic: str) -> str:
    """The clitic if `host` takes it. Otherwise it is spelled out, so that a negation is never lost; but "'s" goes."""
    host = host.lower()
    if clitic.lower() not in _SHORT_FOR:
        can_possess = host not in NEVER_POSSESS and "'" not in host[:2] and host.rstrip(".")[-1:].isalnum()
        return clitic if can_possess else ""
    word, hosts = _SHORT_FOR[clitic.lower()]
    return clitic if NEGATED_STEMS.get(host, host) in hosts.split() else word

"""What a name in a list of classes is: a class, another spelling of one, or a heading."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from paddlekit.data.context import ReadContext
from paddlekit.errors import DataError

_MEANS_UNLABELLED = re.compile(r"do ?(nt|not) ?care|ignored?( ?(region|area|zone)s?)?")
_SHORT_WORDS = {"ok", "ng", "no", "on", "up", "tv", "pc"}
_COMMENT = re.compile(r"(#+|//|;)\s.*|(#+|//) ?[^\W\d].*\s.*|[-=_*#]{3,}")
_LIST_WORDS = r"classes|labels|categories|names|(class|label|category|object)[ _-]?(names?|list)"
_HEADING = re.compile(
    rf"(?i).*\w ?[:\N{{FULLWIDTH COLON}}]|[#\[]* ?(class|category|{_LIST_WORDS})\]?"
    r"|(.* )?(classes|categories|class names)( (of|for|in) .*)?|list of .*|(类别|标签)(名称?|列表)?"
)
_MAY_BE_HEADING = re.compile(r"(?i)#.+|labels?|name|objects?|type|tags?|species|.*data ?set.*")


@functools.lru_cache(1 << 16)
def _plain(name: str) -> str:
    """Evens out the spaces between a name's words, and removes invisible characters."""
    shown = (c for c in unicodedata.normalize("NFKC", name) if unicodedata.category(c) != "Cf")
    spaced = re.sub(r"(?<=[^\W\d_])[-_](?=[^\W\d_])", " ", "".join(shown))
    return " ".join(spaced.split()).removesuffix(".")


def spelling_key(name: str) -> str:
    """Makes one key of names that differ only in case, width, spacing or a last period."""
    return _plain(name).casefold()


def case_may_matter(first: str, second: str) -> bool:
    """Tells whether two names with one key may be two classes, as `a` and `A` may."""
    (start, _, last), (other_start, _, other) = (_plain(n).rpartition(" ") for n in (first, second))
    is_short = sum(map(str.isalpha, last)) <= 2 and last.lower() not in _SHORT_WORDS
    return start == other_start and last != other and is_short


def listed_spelling(name: str, labels: Iterable[str]) -> str | None:
    """The label that is surely the same class as `name`, if there is one."""
    key = spelling_key(name)
    alike = (label for label in labels if spelling_key(label) == key)
    return next((label for label in alike if not case_may_matter(name, label)), None)


def means_unlabelled(name: str) -> bool:
    """Whether it is a name like KITTI's `DontCare` or VisDrone's `ignored regions`."""
    words = re.sub(r"['\N{RIGHT SINGLE QUOTATION MARK}]", "", spelling_key(name).strip("_"))
    return bool(_MEANS_UNLABELLED.fullmatch(words))


def without_headings(lines: Sequence[str]) -> tuple[list[str], list[str]]:
    """Splits a list into its classes and the lines that are surely comments or headings."""
    # Classes may be called `# 1` and `# 2`, but then nearly all lines look like comments.
    comments = [line for line in lines if _COMMENT.fullmatch(line)]
    if len(comments) == len(lines):
        return list(lines), []
    is_underlined = len(lines) > 2 and bool(re.fullmatch(r"[-=]{3,}", lines[1]))
    names = [line for line in lines[is_underlined:] if line not in comments]
    # Fields of a form may be called `Name:` and `Date:`, but then others end so too.
    is_titled = len(names) > 1 and _HEADING.fullmatch(names[0]) and not names[1].endswith(":")
    headings = [*lines[:is_underlined], *comments, *(names[:1] if is_titled else ())]
    return names[1:] if is_titled else names, headings


def may_be_heading(labels: Sequence[str]) -> bool:
    """Tells whether the first name is a word like `label`, or looks unlike the others."""
    if len(labels) < 2:
        return False
    first, *others = labels
    if "background" in first.lower():
        return False
    if _MAY_BE_HEADING.fullmatch(first) and not others[0].startswith("#"):
        return True
    traits = (str.isdecimal, lambda name: " " in name, lambda name: name != name.lower())
    return len(others) > 1 and any(has(first) and not any(map(has, others)) for has in traits)


def settle_heading(
    context: ReadContext, labels: list[str], ids: Collection[int], place: object
) -> list[str]:
    """Returns the classes that `ids` count, where a list's first line may be a heading.

    A heading makes the list one name longer than the ids need, and so shifts every name.
    """
    if 0 not in ids or max(ids) != len(labels) - 2 or not may_be_heading(labels):
        return labels
    first, second, last = labels[0][:200], labels[1][:200], labels[-1][:200]
    if re.match(r"#[^\W\d]", first) or first == str(len(labels) - 1):
        context.note(f"Taking {first!r} for a heading, so class 0 is {second!r}", [place])
        return labels[1:]
    raise DataError(
        f"The list of classes in {place} starts with {first!r}, and nothing has its last class, "
        f"{last!r}. If that first line is a heading, class 0 is {second!r}: start the line with "
        f"`# `. If class 0 is {first!r}, remove the unused last line."
    )

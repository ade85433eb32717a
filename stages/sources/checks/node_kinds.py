"""Whether the names of an edge table's two columns say that they hold different kinds of node."""

import re
from typing import Literal

from hopstream.stages.sources.formats.words import ID_ROLE, untyped

ID_WORDS = {"id", "ids", "idx", "index", "key", "no", "nr", "num", "number", "code", "name", "pk", "fk"}
LONE_KINDS = (
    "artist album playlist game app ad campaign course job project repo recipe ingredient order transaction "
    "invoice session device card event disease skill"
)
# Two names of one line may well share their ids, as a buyer and a seller do.
KINDS = (
    "user uid usr customer cust client member person people account author student patient actor player "
    "employee reviewer buyer seller shopper viewer listener reader visitor subscriber voter donor",
    "item iid product prod sku asin article good offer listing",
    "movie film video show anime title",
    "paper publication document doc article page post tweet comment question story news title",
    "book isbn title",
    "song track",
    "shop store merchant business restaurant vendor supplier seller company firm brand hotel",
    "venue location place poi city country",
    "drug compound chemical",
    "gene protein",
    "tag keyword word term topic category genre",
    "group team club community forum subreddit channel",
    *LONE_KINDS.split(),
)
# These name a node by how it stands to the other, which is then of its own kind.
ROLES = re.compile(
    r"source|target|src|dst|dest.*|tgt|origin|from|to|start|end|head|tail|left|right|first|second|in|out|"
    r"node|vertex|subject|object|parent|child|friend|neighbou?r|contact|peer|partner|spouse|boss|mentor|"
    r"manager|supervisor|recipient|sender|receiver|other|next|prev.*|similar|also|link|ref.*|reply|cite|"
    r"follow.*|co-?author|counterparty|beneficiary|.+(ee|ed|ing)|.{1,2}"
)


def different_kinds(source: str, target: str) -> Literal["no", "perhaps", "yes"]:
    """Yes for user_id and item_id, no for follower and followee, perhaps for user_id and joke_id."""
    declared = [marked["kind"] for name in (source, target) if (marked := ID_ROLE.fullmatch(name))]
    if len(declared) == 2:
        return "no" if declared[0] == declared[1] else "yes"
    ours, theirs = _words(untyped(source)), _words(untyped(target))
    nouns = ours - ID_WORDS, theirs - ID_WORDS
    if not all(nouns) or nouns[0] & nouns[1]:
        return "no"
    kinds = [{kind for kind in KINDS if each & set(kind.split())} for each in nouns]
    if all(kinds):
        return "no" if kinds[0] & kinds[1] else "yes"
    if any(
        ROLES.fullmatch(word) for each, kind in zip(nouns, kinds, strict=True) for word in each if not kind
    ):
        return "no"
    return "perhaps" if any(kinds) or (ours & ID_WORDS and theirs & ID_WORDS) else "no"


def _words(name: str) -> set[str]:
    """The singular words of a name such as user_id, userID, `User Id` or userid."""
    found = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    parts = (re.split(r"(?<=...)(id)$", word) for word in found)
    return {re.sub(r"(?<=..[^su])s$", "", part) for each in parts for part in each if part}

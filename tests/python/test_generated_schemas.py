"""Schemas as Pydantic and Zod write them, judged by Pydantic and jsonschema."""

import datetime
import enum
import json
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
from library import STOP, run
from matching import constrained, is_valid, match
from pydantic import BaseModel, Field, HttpUrl, TypeAdapter
from tiny import tiny_model


class Season(enum.Enum):
    SPRING = "spring"
    AUTUMN = "autumn"


class Knot(BaseModel, extra="forbid"):
    kind: Literal["wader"] = "wader"
    name: Literal["knot"] = "knot"


class Ruff(BaseModel, extra="forbid"):
    kind: Literal["wader"] = "wader"
    name: Literal["ruff", "reeve"] = "ruff"


class Gull(BaseModel):
    kind: Literal["gull"] = "gull"
    age: int = 0


class Tern(BaseModel):
    kind: Literal["tern"]


class Flock(BaseModel, extra="forbid"):
    kind: Literal["flock"] = "flock"
    birds: list[Annotated["Flock | Gull", Field(discriminator="kind")]] = Field(max_length=2)


class Nest(BaseModel):
    eggs: int


class Roost(BaseModel):
    perch: str


Home = Annotated[
    Annotated[Nest, pydantic.Tag("nest")] | Annotated[Roost, pydantic.Tag("roost")],
    pydantic.Discriminator(lambda value: "nest" if "eggs" in value else "roost"),
]
Wader = Annotated[Knot | Ruff, Field(discriminator="name")]
Bird = Annotated[Wader | Gull | Tern, Field(discriminator="kind")]
Site = pydantic.create_model("Site", **{f"link{i}": (HttpUrl | None, None) for i in range(30)})
URL, ID = "https://example.org/", "123e4567-e89b-42d3-a456-426614174000"

# Each has valid and invalid instances, in the schema's order.
TYPES = [
    (HttpUrl, [URL + "a?b=c#d", URL.ljust(2083, "1"), URL.ljust(2084, "1"), "", "example"]),
    (Site, [{"link3": URL, "link29": URL}, {"link3": "no"}]),
    (pydantic.AnyUrl, ["ftp://example.org", "/a"]),
    (pydantic.EmailStr, ["bird@example.org", "bird"]),
    (Annotated[pydantic.EmailStr, Field(max_length=254)], ["bird@example.org", "bird@"]),
    (uuid.UUID, [ID, ID[1:]]),
    (pydantic.UUID4, [ID, ID.replace("-42", "-72")]),
    (pydantic.UUID7, [ID, ID.replace("-42", "-72")]),
    (pydantic.IPvAnyAddress, ["192.0.2.1", "2001:db8::1", "192.0.2"]),
    (pydantic.Base64Bytes, ["a25vdA==", "a25vd"]),
    (datetime.datetime, ["2024-02-29T01:02:03Z", "2023-02-29T01:02:03Z"]),
    (datetime.timedelta, ["P1DT2H", "P1H"]),
    (Decimal, [1.5, "1.50", None]),
    (pydantic.constr(pattern=r"(?i)^[a-z]+-\d+$", max_length=50_000), ["Ab-1", "ab"]),
    (Season, ["spring", "winter"]),
    (set[Season], [[], ["autumn", "spring"], ["winter"]]),
    (tuple[int, Literal["a", 2]], [[1, "a"], [1, 2], [1], [1, 2, 3]]),
    (dict[Season, int], [{"spring": 1}, {"winter": 1}]),
    (dict[HttpUrl, int], [{URL: 1}, {"no": 1}]),
    (Wader, [{"name": "reeve"}, {"kind": "wader", "name": "knot"}, {}, {"kind": "wader"}]),
    (Bird, [{"kind": "wader", "name": "ruff"}, {"kind": "gull"}, {"name": "knot"}, {"age": 1}]),
    (Annotated[Gull | Tern, Field(discriminator="kind")], [{"kind": "gull"}, {}]),
    (Home, [{"eggs": 1}, {"perch": "a", "height": 2}, {"perch": "a", "eggs": "b"}, {}]),
    (Flock, [{"birds": [{"kind": "flock", "birds": [{"kind": "gull"}]}]}, {"birds": [{}]}]),
]


def pydantic_takes(annotation, text):
    try:
        TypeAdapter(annotation).validate_json(text)
    except pydantic.ValidationError:
        return False
    return True


def test_pydantic_types():
    cases = [
        ({"json": TypeAdapter(annotation).json_schema()}, list(map(json.dumps, instances)))
        for annotation, instances in TYPES
    ]
    for (annotation, _), (_, texts), answer in zip(TYPES, cases, match(cases), strict=True):
        expected = [pydantic_takes(annotation, text) for text in texts]
        assert set(expected) == {True, False}, annotation
        assert answer.get("accepted") == expected, (annotation, answer.get("error"))


def test_what_a_model_writes_for_a_tagged_union_validates():
    annotation = tuple[Wader, set[Season], pydantic.UUID7]
    schema = TypeAdapter(annotation).json_schema()
    asked = [constrained({"json": schema}, seed, max_tokens=400) for seed in range(12)]
    for result in run(tiny_model(), asked):
        assert result.outputs[-1]["finish"] == STOP
        assert pydantic_takes(annotation, result.text) and is_valid(schema, json.loads(result.text))


def tagged(kind):
    return {"type": "object", "properties": {"n": {"enum": [1, 2]}, "kind": {"const": kind}}}


def string(pattern):
    return {"type": "string", "pattern": pattern}


# The shapes that Zod and other releases of Pydantic write: no discriminator, and lookahead.
OTHERS = [
    ({"oneOf": [tagged("a"), tagged("b")]}, [{"kind": "b"}, {"n": 1}, {}, {"kind": "c"}]),
    (
        {
            "type": "object",
            "properties": {"a": {}, "b": {}, "c": {}},
            "oneOf": [{"required": ["a"]}, {"required": ["b"]}, {"required": ["c"]}],
        },
        [{"a": 1}, {"c": 1, "d": 1}, {"a": 1, "b": 1}, {"b": 1, "c": 1}, {}],
    ),
    (
        {"oneOf": [{"type": "null"}, {"oneOf": [tagged("a"), tagged("b")]}, tagged("c")]},
        [None, {"kind": "a"}, {"kind": "c"}, {"kind": "d"}],
    ),
    (
        string(r"^(?!\.)(?!.*\.\.)[\w.+-]*\w@([a-z0-9][a-z0-9-]*\.)+[a-z]{2,}$")
        | {"format": "email", "maxLength": 320},
        ["a.b@example.org", "a..b@example.org", ".a@example.org"],
    ),
    (
        string(r"^P(?:\d+W|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+D)?(T(?=\d)(\d+H)?(\d+S)?)?)$"),
        ["P1W", "P1DT2H", "PT3S", "P", "P1DT"],
    ),
    (
        string(r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)$"),
        ["-12.50", "007", "123.456", "1234", ".", ""],
    ),
    ({"type": "string", "allOf": [{"pattern": "^a.*"}, {"pattern": ".*b$"}]}, ["acb", "ac"]),
    ({"type": "integer", "minimum": 1 - 2**53, "maximum": 2**53 - 1}, [2**53 - 1, 2**53]),
]


def test_other_generators_shapes():
    answers = match([({"json": schema}, list(map(json.dumps, each))) for schema, each in OTHERS])
    for (schema, instances), answer in zip(OTHERS, answers, strict=True):
        expected = [is_valid(schema, instance) for instance in instances]
        assert set(expected) == {True, False}, schema
        assert answer.get("accepted") == expected, (schema, answer.get("error"))

"""Random JSON schemas, each with an instance that is valid and in the schema's order."""

import random

WORDS = ["a", "tide", "dünlin", 'say "hi"', "back\\slash", "鳥", "🐦", "two\nlines", "", "x/y"]
FORMATS = {
    "date": "2024-02-29",
    "time": "23:59:01.5+01:00",
    "date-time": "1999-12-31T00:00:00Z",
    "email": "bird@example.org",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "ipv4": "192.0.2.255",
    "ipv6": "2001:db8::1",
}
PATTERNS = {
    "^[A-Z]{2}-[0-9]{1,3}$": "QX-07",
    "^(red|green)(,(red|green)){0,2}$": "red,green",
    '^[^a-y]{2}["é]$': '\\z"',
    "b{2}$": "abb",
}


def string(draw, _depth):
    word = draw.choice(WORDS)
    least = draw.randint(0, len(word))
    return {"type": "string", "minLength": least, "maxLength": len(word) + draw.randint(0, 3)}, word


def formatted(draw, _depth):
    name = draw.choice(list(FORMATS))
    return {"type": "string", "format": name}, FORMATS[name]


def patterned(draw, _depth):
    pattern = draw.choice(list(PATTERNS))
    return {"type": "string", "pattern": pattern, "maxLength": 12}, PATTERNS[pattern]


def number(draw, _depth):
    whole = draw.random() < 0.5
    value = draw.randint(-1200, 1200) if whole else draw.randint(-99999, 99999) / 100
    schema = {"type": "integer" if whole else "number"}
    for keywords, sign in (("minimum exclusiveMinimum", -1), ("maximum exclusiveMaximum", 1)):
        keyword = draw.choice([*keywords.split(), None])
        if keyword:
            gaps = [0.25, 1, 17, 1000] + [0] * keyword.islower()
            schema[keyword] = value + sign * draw.choice(gaps)
    if whole and value % 3 == 0:
        schema["multipleOf"] = 3
    return schema, value


def listed(draw, _depth):
    values = draw.sample([*WORDS, None, True, 7, -0.5, [1, "a"], {"k": None}], 3)
    return draw.choice([{"enum": values}, {"const": values[0]}]), values[0]


def simple(draw, _depth):
    return draw.choice([({"type": "boolean"}, False), ({"type": ["null", "integer"]}, None)])


def array(draw, depth):
    prefix = [value_of(draw, depth + 1) for _ in range(draw.choice([0, 0, 2]))]
    item, value = value_of(draw, depth + 1)
    values = [each for _, each in prefix] + [value] * draw.randint(0, 2)
    schema = {"type": "array", "items": item, "minItems": draw.randint(0, len(values))}
    schema |= {"prefixItems": [each for each, _ in prefix]} if prefix else {}
    return schema | {"maxItems": len(values) + 1}, values


def record(draw, depth):
    members = {name: value_of(draw, depth + 1) for name in draw.sample(WORDS, draw.randint(0, 4))}
    given = [name for name in members if draw.random() < 0.7]
    schema = {
        "type": "object",
        "description": "An annotation.",
        "properties": {name: each for name, (each, _) in members.items()},
        "required": [name for name in given if draw.random() < 0.6],
        "additionalProperties": draw.choice([False, False, {"type": "boolean"}]),
    }
    more = {"tides": True} if schema["additionalProperties"] else {}
    return schema, {name: members[name][1] for name in given} | more


def any_of(draw, depth):
    branches = [value_of(draw, depth + 1) for _ in range(3)]
    return {"anyOf": [schema for schema, _ in branches]}, draw.choice(branches)[1]


def one_of(draw, depth):
    members = {kind: value_of(draw, depth + 1) for kind in ("bird", "fish")}
    branches = [
        {
            "type": "object",
            "properties": {"kind": {"const": kind}, "value": schema},
            "required": ["kind", "value"],
            "additionalProperties": False,
        }
        for kind, (schema, _) in members.items()
    ]
    return {"oneOf": branches}, {"kind": "fish", "value": members["fish"][1]}


def all_of(draw, depth):
    schema, value = number(draw, depth)
    return {"allOf": [schema, {"minimum": value - 2}, {"maximum": value + 40}]}, value


TREE = {
    "type": "object",
    "properties": {"next": {"anyOf": [{"$ref": "#/$defs/tree"}, {"type": "null"}]}},
    "required": ["next"],
    "additionalProperties": False,
}


def recursive(_draw, _depth):
    return {"$ref": "#/$defs/tree"}, {"next": {"next": {"next": None}}}


LEAVES = [string, formatted, patterned, number, listed, simple, all_of, recursive]
NESTED = [array, record, record, any_of, one_of]


def value_of(draw, depth):
    return draw.choice([LEAVES + NESTED * 4, LEAVES + NESTED, LEAVES][min(depth, 2)])(draw, depth)


def schema_and_instance(seed):
    schema, instance = value_of(random.Random(seed), 0)
    return schema | {"$defs": {"tree": TREE}}, instance

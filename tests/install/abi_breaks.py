"""Names what a new record of the interface takes from an old one. abidiff also lists additions.

python3 abi_breaks.py OLD NEW
"""

import sys
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element


class Record:
    """abidw's XML, as the things that callers depend on."""

    def __init__(self, path: str) -> None:
        self._root = ElementTree.parse(path).getroot()
        self._types = {node.get("id"): node for node in self._root.iterfind(".//*[@id]")}
        self.structs = {
            node.attrib["name"]: node
            for node in self._root.iterfind(".//class-decl[@size-in-bits]")
        }

    def _spell(self, node: Element) -> str:
        """A struct or an enum stands for itself: their members are compared apart."""
        if node.tag in ("class-decl", "enum-decl", "type-decl"):
            return node.attrib["name"]
        marks = [node.get(key, "") for key in ("const", "volatile", "length", "is-variadic")]
        parts = [*node, *([self._types[node.get("type-id")]] if node.get("type-id") else [])]
        return f"{node.tag}{marks}({', '.join(map(self._spell, parts))})"

    def facts(self) -> dict[str, str]:
        facts = {}
        for node in self._root.iterfind("./abi-instr/var-decl"):
            facts[node.attrib["name"].removeprefix("to_")] = self._spell(node)
        for node in self._root.iterfind(".//typedef-decl"):
            if node.attrib["name"].startswith("saet_"):
                facts[node.attrib["name"]] = self._spell(node)
        for node in self._root.iterfind(".//enumerator"):
            facts[f"the value of {node.attrib['name'].removeprefix('is_')}"] = node.attrib["value"]
        for name, struct in self.structs.items():
            for field, offset, node in fields(struct):
                facts[f"{name}.{field}"] = f"{offset} {self._spell(node)}"
        return facts


def fields(struct: Element) -> Iterator[tuple[str, int, Element]]:
    for member in struct.iterfind("data-member"):
        yield member[0].attrib["name"], int(member.attrib["layout-offset-in-bits"]), member[0]


def breaks(old: Record, new: Record) -> Iterator[str]:
    facts = new.facts()
    for name, fact in old.facts().items():
        if facts.get(name) != fact:
            yield f"{name} has changed" if name in facts else f"{name} is gone"
    for name in old.structs.keys() & new.structs.keys():
        known = [field for field, _, _ in fields(old.structs[name])]
        for field, offset, _ in fields(new.structs[name]):
            if field in known:
                continue
            if known[0] != "size":
                yield f"{name} has no size field, so it cannot gain {field}"
            elif offset < int(old.structs[name].attrib["size-in-bits"]):
                yield f"{name}.{field} lies in an older caller's padding"


if __name__ == "__main__":
    sys.exit("\n".join(breaks(Record(sys.argv[1]), Record(sys.argv[2]))) or None)

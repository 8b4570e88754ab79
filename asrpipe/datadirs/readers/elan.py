"""ELAN's annotation files. Each stretch of time that has text on a chosen tier is an utterance."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.datadirs.tiers import choose_tiers
from asrpipe.errors import InputError
from asrpipe.files import read_lines

SUFFIXES = (".eaf",)

_PLACE = "asrpipe place"  # the attribute in which each element gets its file and line


class _Position(NamedTuple):
    """The stretch of time that an annotation lies in, and its rank among the others of its tier that share it."""

    start: int  # milliseconds
    end: int
    rank: tuple[int, ...]


def recognises(manifest: Manifest) -> bool:
    return manifest.suffix in SUFFIXES or manifest.head[0].startswith(("<?xml", "<ANNOTATION_DOCUMENT"))


def read(manifest: Manifest) -> Iterator[Clip]:
    document = _parse_xml(manifest)
    if document.tag != "ANNOTATION_DOCUMENT":
        raise InputError(f"{manifest.path}: this XML is not an ELAN file. Import it into ELAN, and save it there.")
    audio, origin = _find_media(document, manifest)
    if audio is None:
        return
    tiers = {tier.get("TIER_ID", ""): tier for tier in document.iterfind("TIER")}
    has_text = {name: any(map(_text, _annotations(tier))) for name, tier in tiers.items()}
    positions = _positions(document)
    for name in choose_tiers(has_text, manifest):
        speaker = _participant(tiers[name], tiers)
        for (start, end), annotations in _by_stretch(tiers[name], positions, manifest).items():
            text = " ".join(map(_text, annotations))
            place = annotations[0].attrib[_PLACE]
            yield Clip(place, audio, text, speaker, start=(origin + start) / 1000, end=(origin + end) / 1000, tier=name)


def _parse_xml(manifest: Manifest) -> Element:
    """The file's elements. A DOCTYPE is refused, so no entity can be declared, expanded or fetched."""
    builder = TreeBuilder()
    place = str(manifest.path)

    def refuse_doctype(*_: object) -> None:
        raise InputError(f"{place}: ELAN writes no DOCTYPE, and its entities are not expanded. Remove it.")

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse_doctype
    parser.StartElementHandler = lambda tag, attributes: builder.start(tag, attributes | {_PLACE: place})
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        for number, line in read_lines(manifest.path):
            place = f"{manifest.path}:{number}"
            parser.Parse(f"{line}\n")
        parser.Parse("", True)
    except expat.ExpatError as error:
        problem = expat.ErrorString(error.code)
        raise InputError(f"{place}: the XML is damaged ({problem}). Save the file again in ELAN.") from None
    return builder.close()


def _annotations(tier: Element) -> list[Element]:
    return tier.findall("ANNOTATION/*")


def _text(annotation: Element) -> str:
    return annotation.findtext("ANNOTATION_VALUE", "").strip()


def _milliseconds(element: Element, attribute: str) -> int:
    value = element.get(attribute, "0").strip()
    if not re.fullmatch(r"[0-9]{1,12}", value):
        raise InputError(f"{element.get(_PLACE)}: {attribute} is '{value}'. Write a whole number of milliseconds.")
    return int(value)


def _participant(tier: Element, tiers: Mapping[str, Element]) -> str:
    """The tier's participant, or else that of the nearest tier above it."""
    for _ in tiers:  # not `while`, since a damaged file may have a circle of parents
        if participant := tier.get("PARTICIPANT", "").strip():
            return participant
        tier = tiers.get(tier.get("PARENT_REF", ""), tier)
    return ""


def _find_media(document: Element, manifest: Manifest) -> tuple[str | None, int]:
    """The recording, and the time in it at which the annotations' clock starts. Sound is preferred to video."""
    descriptors = document.findall("HEADER/MEDIA_DESCRIPTOR")
    descriptors.sort(key=lambda descriptor: not descriptor.get("MIME_TYPE", "").startswith("audio"))
    for descriptor in descriptors:
        urls = [descriptor.get("RELATIVE_MEDIA_URL", ""), descriptor.get("MEDIA_URL", "")]
        paths = [url.removeprefix("file:").removeprefix("//") for url in urls]
        paths += [PureWindowsPath(path).name for path in paths]  # it knows both kinds of slash
        for path in paths:
            if audio := manifest.find_audio(path) or manifest.find_audio(unquote(path)):
                return audio, _milliseconds(descriptor, "TIME_ORIGIN")
    origin = _milliseconds(descriptors[0], "TIME_ORIGIN") if descriptors else 0
    return manifest.expect_own_audio(), origin


def _positions(document: Element) -> dict[str | None, _Position]:
    """The position of each annotation that has one, by its id. One that refers to another takes its times."""
    slots = document.iterfind("TIME_ORDER/TIME_SLOT")
    times = {slot.get("TIME_SLOT_ID"): _milliseconds(slot, "TIME_VALUE") for slot in slots if slot.get("TIME_VALUE")}
    positions: dict[str | None, _Position] = {}
    children = defaultdict(list)
    for tier in document.iterfind("TIER"):
        positions.update(_aligned_positions(tier, times))
        for annotation, rank in _ranked_references(tier):
            children[annotation.get("ANNOTATION_REF")].append((annotation.get("ANNOTATION_ID"), rank))
    parents = list(positions)
    while parents:
        parent = parents.pop()
        for child, rank in children.pop(parent, ()):
            positions[child] = positions[parent]._replace(rank=(*positions[parent].rank, rank))
            parents.append(child)
    return positions


def _aligned_positions(tier: Element, times: Mapping[str | None, int]) -> Iterator[tuple[str | None, _Position]]:
    """Annotations that meet at a time slot with no time share the stretch between the nearest slots that have one."""
    annotations = tier.findall("ANNOTATION/ALIGNABLE_ANNOTATION")
    by_start = {annotation.get("TIME_SLOT_REF1"): annotation for annotation in annotations}
    for first in annotations:
        start_slot, end_slot = first.get("TIME_SLOT_REF1"), first.get("TIME_SLOT_REF2")
        if start_slot not in times:
            continue
        chain = [first]
        while end_slot not in times and end_slot in by_start:
            chain.append(by_start.pop(end_slot))
            end_slot = chain[-1].get("TIME_SLOT_REF2")
        if end_slot in times:
            for rank, annotation in enumerate(chain):
                yield annotation.get("ANNOTATION_ID"), _Position(times[start_slot], times[end_slot], (rank,))


def _ranked_references(tier: Element) -> Iterator[tuple[Element, int]]:
    """Yield each annotation that refers to another, with its rank among those that subdivide the same one."""
    annotations = tier.findall("ANNOTATION/REF_ANNOTATION")
    firsts = [annotation for annotation in annotations if not annotation.get("PREVIOUS_ANNOTATION")]
    successors = {annotation.get("PREVIOUS_ANNOTATION"): annotation for annotation in annotations}
    for first in firsts:
        chain = [first]
        while (previous := chain[-1].get("ANNOTATION_ID")) in successors:
            chain.append(successors.pop(previous))
        yield from ((annotation, rank) for rank, annotation in enumerate(chain))


def _by_stretch(
    tier: Element, positions: Mapping[str | None, _Position], manifest: Manifest
) -> dict[tuple[int, int], list[Element]]:
    """The tier's annotations that have text, in order, by the start and the end that they share."""
    timed = []
    for annotation in filter(_text, _annotations(tier)):
        if position := positions.get(annotation.get("ANNOTATION_ID")):
            timed.append((position, annotation))
        else:
            manifest.omissions.add("annotation(s) with no time", annotation.get(_PLACE))
    stretches = defaultdict(list)
    for position, annotation in sorted(timed, key=lambda pair: pair[0]):
        stretches[position.start, position.end].append(annotation)
    return stretches

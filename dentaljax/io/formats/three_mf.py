"""3MF. Build items and their components are converted to millimetres, transformed and joined in order."""

import io
import zipfile
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.archives import check_member, index_members, read_member
from dentaljax.io.formats.scene import Transform, check_instance_count, join_instances
from dentaljax.io.scan import Scan, check_byte_count, check_counts

MILLIMETRES_PER_UNIT = {"micron": 1e-3, "millimeter": 1, "centimeter": 10, "inch": 25.4, "foot": 304.8, "meter": 1e3}
CORE = "http://schemas.microsoft.com/3dmanufacturing/core/2015/02"
PRODUCTION = "http://schemas.microsoft.com/3dmanufacturing/production/2015/06"
MATERIALS = "http://schemas.microsoft.com/3dmanufacturing/material/2015/02"
COUNT_CHECK_INTERVAL_BYTES = 1 << 20


@dataclass(frozen=True)
class Reference:
    part_name: str
    object_id: str
    transform: Transform


@dataclass
class ModelObject:
    scale: float = 1
    coordinates: array[float] = field(default_factory=lambda: array("d"))
    indices: array[int] = field(default_factory=lambda: array("q"))
    components: list[Reference] = field(default_factory=list)
    totals: tuple[int, int, int] | None = None  # faces, vertices and instances, with those of the components


class ModelParser:
    """Streams one model part: an element tree would take about 20 times the memory of the mesh."""

    def __init__(self, part_name: str) -> None:
        self.part_name, self.scale = part_name, 1.0
        self.namespaces: dict[str, str] = {}
        self.objects: dict[str, ModelObject] = {}
        self.build, self.current = ModelObject(), ModelObject()

    def parse_stream(self, stream: io.BufferedIOBase) -> None:
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartNamespaceDeclHandler = self.namespaces.__setitem__
        parser.StartElementHandler = self._start_element
        try:
            while chunk := stream.read(COUNT_CHECK_INTERVAL_BYTES):
                parser.Parse(chunk)
                check_counts(len(self.current.indices) // 3, len(self.current.coordinates) // 3)
                check_instance_count(max(len(self.objects), len(self.build.components), len(self.current.components)))
            parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise ValueError(error) from None

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        match name.removeprefix(f"{CORE} "):
            case "vertex":
                self.current.coordinates.extend(map(float, (attributes["x"], attributes["y"], attributes["z"])))
            case "triangle":
                self.current.indices.extend(map(int, (attributes["v1"], attributes["v2"], attributes["v3"])))
            case "object":
                require(
                    attributes["id"] not in self.objects, f"it is corrupt: two objects have id {attributes['id']!r}"
                )
                self.current = self.objects[attributes["id"]] = ModelObject(self.scale)
            case "component":
                self.current.components.append(self._parse_reference(attributes))
            case "item":
                self.build.components.append(self._parse_reference(attributes))
            case "model":
                unit = attributes.get("unit", "millimeter")
                require(
                    unit in MILLIMETRES_PER_UNIT, f"its unit is {unit!r}; expected {', '.join(MILLIMETRES_PER_UNIT)}"
                )
                self.scale = MILLIMETRES_PER_UNIT[unit]
                for prefix in attributes.get("requiredextensions", "").split():
                    if (namespace := self.namespaces.get(prefix, prefix)) not in (PRODUCTION, MATERIALS):
                        raise UserError(f"it requires the extension {namespace!r}: export it without that")

    def _parse_reference(self, attributes: dict[str, str]) -> Reference:
        transform = np.eye(4)
        if "transform" in attributes:
            transform[:3] = np.array(attributes["transform"].split(), float).reshape(4, 3).T
            transform[:3, 3] *= self.scale
        return Reference(attributes.get(f"{PRODUCTION} path", self.part_name), attributes["objectid"], transform)


class Package:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.members = {_normalise_part_name(str(name)): member for name, member in index_members(archive).items()}
        self.models: dict[zipfile.ZipInfo, ModelParser] = {}
        check_byte_count(sum(member.file_size for member in self.members.values()))

    def read_build(self) -> Scan:
        relationships = ElementTree.fromstring(read_member(self.archive, self._get_member("_rels/.rels")))
        targets = [item.attrib["Target"] for item in relationships if item.get("Type", "").endswith("/3dmodel")]
        require(targets, "it is not a 3MF file: it has no 3D model part")
        build = self._read_model(targets[0]).build
        face_count, vertex_count, instance_count = self._count_contents(build)
        check_counts(face_count, vertex_count)
        check_instance_count(instance_count)
        return join_instances(list(self._walk_objects(build, np.eye(4))))

    def _get_member(self, part_name: str) -> zipfile.ZipInfo:
        key = _normalise_part_name(part_name)
        require(key in self.members, f"it is corrupt or not a 3MF file: the part {part_name!r} is missing")
        return self.members[key]

    def _read_model(self, part_name: str) -> ModelParser:
        if (member := self._get_member(part_name)) not in self.models:
            check_member(member)
            self.models[member] = ModelParser(part_name)
            with self.archive.open(member) as stream:
                self.models[member].parse_stream(stream)  # type: ignore[arg-type]
        return self.models[member]

    def _resolve_reference(self, reference: Reference) -> ModelObject:
        objects = self._read_model(reference.part_name).objects
        require(reference.object_id in objects, f"it is corrupt: object {reference.object_id!r} is missing")
        return objects[reference.object_id]

    def _count_contents(self, item: ModelObject) -> tuple[int, int, int]:
        """Return the `totals` of `item` without copying meshes: nesting multiplies. A cycle raises RecursionError."""
        if item.totals is None:
            rows = [self._count_contents(self._resolve_reference(component)) for component in item.components]
            own_counts = (len(item.indices) // 3, len(item.coordinates) // 3, 1)
            face_count, vertex_count, instance_count = map(sum, zip(own_counts, *rows, strict=True))
            item.totals = face_count, vertex_count, instance_count
        return item.totals

    def _walk_objects(self, item: ModelObject, transform: Transform) -> Iterator[tuple[Mesh, Transform]]:
        if item.indices:
            yield Mesh(np.reshape(item.coordinates, (-1, 3)) * item.scale, np.reshape(item.indices, (-1, 3))), transform
        for component in item.components:
            yield from self._walk_objects(self._resolve_reference(component), transform @ component.transform)


def parse_3mf(data: bytes) -> Scan:
    require(data.startswith(b"PK"), "it is not a 3MF file")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return Package(archive).read_build()


def _normalise_part_name(name: str) -> PurePosixPath:
    return PurePosixPath(unquote(name).lstrip("/").lower())

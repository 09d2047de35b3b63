"""glTF 2.0 and GLB. Parts are transformed and joined in the depth-first order of the scene's nodes."""

import base64
import json
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
from jaxtyping import Float, Int, Shaped

from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.triangulation import expand_strips
from dentaljax.io.formats import draco
from dentaljax.io.formats.scene import Transform, check_instance_count, join_instances
from dentaljax.io.formats.truncation import check_zero_tail
from dentaljax.io.scan import Scan, check_byte_count, check_counts

type ResourceReader = Callable[[PurePosixPath], bytes]  # takes a path relative to the file's directory
type Json = dict[str, Any]

DRACO = "KHR_draco_mesh_compression"
# Apart from the first two, these affect only appearance.
SUPPORTED_EXTENSIONS = re.compile(
    rf"{DRACO}|KHR_mesh_quantization|KHR_lights_punctual|KHR_texture_(basisu|transform)|EXT_texture_(avif|webp)"
    r"|KHR_materials_(anisotropy|clearcoat|emissive_strength|ior|iridescence|pbrSpecularGlossiness|sheen|specular"
    r"|transmission|unlit|variants|volume)"
)
COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC3": 3}
TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN = 4, 5, 6
GLB_HEADER = struct.Struct("<4sIII4s")  # magic, version, file length, then the JSON chunk's length and type
CHUNK_HEADER_BYTES = 8


def parse_glb(data: bytes, read_resource: ResourceReader) -> Scan:
    text, binary_chunk = _split_glb(data)
    return parse_gltf(text, read_resource, binary_chunk)


def list_buffer_paths(data: bytes) -> list[PurePosixPath]:
    """Return the relative paths of the external buffers of the glTF or GLB file `data`."""
    root = json.loads(_split_glb(data)[0] if data.startswith(b"glTF") else data)
    uris = [buffer["uri"] for buffer in root.get("buffers", ()) if buffer.get("uri")]
    return [_parse_relative_uri(uri) for uri in uris if not uri.startswith("data:")]


def _split_glb(data: bytes) -> tuple[bytes, memoryview]:
    """Return the JSON chunk and the binary chunk of `data`."""
    require(data.startswith(b"glTF"), "it is not a GLB file")
    require(len(data) >= GLB_HEADER.size, "it is truncated in its header")
    _, version, file_bytes, json_bytes, _ = GLB_HEADER.unpack_from(data)
    require(version == 2, f"it is GLB version {version}; expected 2")
    require(len(data) >= file_bytes, f"it is truncated: it has {len(data):,} of its {file_bytes:,} bytes")
    json_end = GLB_HEADER.size + json_bytes
    return data[GLB_HEADER.size : json_end], memoryview(data)[json_end + CHUNK_HEADER_BYTES :]


def parse_gltf(text: bytes, read_resource: ResourceReader, binary_chunk: bytes | memoryview = b"") -> Scan:
    require(text.lstrip().startswith(b"{"), "it is not a glTF file")
    try:
        scan = Document(json.loads(text), read_resource, binary_chunk).read_scene()
    except (TypeError, AttributeError) as error:  # a JSON value has the wrong type
        raise ValueError(error) from None
    check_zero_tail(scan)
    return scan


@dataclass
class Document:
    root: Json
    read_resource: ResourceReader
    binary_chunk: bytes | memoryview
    buffers: dict[int, memoryview] = field(default_factory=dict)

    def read_scene(self) -> Scan:
        for name in self.root.get("extensionsRequired", ()):
            require(SUPPORTED_EXTENSIONS.fullmatch(name), f"it requires the extension {name!r}: export it without that")
        self._check_declared_counts()
        nodes = list(self._walk_nodes())
        check_instance_count(len(nodes))
        instances, face_count, vertex_count = [], 0, 0
        for node, transform in nodes:
            for mesh in self._read_primitives(node):
                # Draco data need not agree with the declared counts.
                face_count, vertex_count = face_count + len(mesh.faces), vertex_count + len(mesh.vertices)
                check_counts(face_count, vertex_count)
                instances.append((mesh, transform))
                check_instance_count(len(instances))
        return join_instances(instances)

    def _get_item(self, collection: str, index: int) -> Json:
        items = self.root.get(collection, ())
        require(0 <= index < len(items), f"it is corrupt: it refers to {collection}[{index}], but has {len(items)}")
        return items[index]

    def _check_declared_counts(self) -> None:
        counts = [accessor["count"] for accessor in self.root.get("accessors", ())]
        corner_counts = [
            sum(counts[part.get("indices", part["attributes"].get("POSITION"))] for part in mesh["primitives"])
            for mesh in self.root.get("meshes", ())
        ]
        corner_count = sum(corner_counts[node["mesh"]] for node in self.root.get("nodes", ()) if "mesh" in node)
        check_counts(face_count=corner_count // 3, vertex_count=max(counts, default=0))

    def _walk_nodes(self) -> Iterator[tuple[Json, Transform]]:
        """Yield each node that has a mesh, with its transform to the scene's coordinates."""
        if not (nodes := self.root.get("nodes")):
            yield from (({"mesh": index}, np.eye(4)) for index in range(len(self.root.get("meshes", ()))))
            return
        if self.root.get("scenes"):
            roots = self._get_item("scenes", self.root.get("scene", 0)).get("nodes", [])
        else:
            roots = sorted(set(range(len(nodes))).difference(*(node.get("children", ()) for node in nodes)))
        stack, visited = [(index, np.eye(4)) for index in reversed(roots)], set()
        while stack:
            index, parent_transform = stack.pop()
            require(index not in visited, f"it is corrupt: node {index} occurs twice in its scene")
            visited.add(index)
            node = self._get_item("nodes", index)
            transform = parent_transform @ _compute_local_transform(node)
            if "mesh" in node:
                yield node, transform
            stack += [(child, transform) for child in reversed(node.get("children", ()))]

    def _read_primitives(self, node: Json) -> Iterator[Mesh]:
        """Yield the meshes of `node`. Consecutive primitives with one POSITION accessor share their vertices."""
        mesh = self._get_item("meshes", node["mesh"])
        weights = node.get("weights") or mesh.get("weights", ())
        groups: list[list[Json]] = []
        for primitive in mesh["primitives"]:
            if primitive.get("mode", TRIANGLES) >= TRIANGLES:  # lower modes are points and lines
                if not groups or _get_vertex_source(primitive) != _get_vertex_source(groups[-1][0]):
                    groups.append([])
                groups[-1].append(primitive)
        for group in groups:
            if compression := group[0].get("extensions", {}).get(DRACO):
                decoded = draco.decode_mesh(bytes(self._read_view(compression["bufferView"])))
                accessor = self._get_item("accessors", group[0]["attributes"]["POSITION"])
                vertices, faces = _normalise_components(decoded.vertices, accessor), decoded.faces
            else:
                vertices = self._read_accessor(group[0]["attributes"]["POSITION"], "VEC3")
                faces = np.concatenate([self._read_faces(primitive, len(vertices)) for primitive in group])
            for weight, target in zip(weights, group[0].get("targets", ()), strict=False):
                if weight and "POSITION" in target:
                    vertices = vertices + weight * self._read_accessor(target["POSITION"], "VEC3")
            yield Mesh(vertices, faces)

    def _read_faces(self, primitive: Json, vertex_count: int) -> Int[np.ndarray, "faces 3"]:
        indices = np.arange(vertex_count)
        if "indices" in primitive:
            indices = self._read_accessor(primitive["indices"], "SCALAR").ravel().astype(np.int64)
        mode = primitive.get("mode", TRIANGLES)
        if mode == TRIANGLES:
            return indices.reshape(-1, 3)
        check_counts(len(indices) - 2)
        if mode == TRIANGLE_STRIP:
            return expand_strips(indices, np.array([len(indices)]))[0].reshape(-1, 3)
        require(mode == TRIANGLE_FAN, f"it is corrupt: a primitive has mode {mode}; expected 0 to 6")
        return np.stack(np.broadcast_arrays(indices[0], indices[1:-1], indices[2:]), axis=1)

    def _read_accessor(self, index: int, expected_type: str) -> Shaped[np.ndarray, "count components"]:
        accessor = self._get_item("accessors", index)
        require(accessor["type"] == expected_type, f"it is corrupt: accessor {index} is not of type {expected_type}")
        dtype = np.dtype(COMPONENT_TYPES[accessor["componentType"]])
        shape = (accessor["count"], COMPONENT_COUNTS[expected_type])
        sparse = accessor.get("sparse")
        require("bufferView" in accessor or sparse, f"it is corrupt: accessor {index} has no data")
        values = self._read_array(accessor, dtype, shape) if "bufferView" in accessor else np.zeros(shape, dtype)
        if sparse:
            index_dtype = np.dtype(COMPONENT_TYPES[sparse["indices"]["componentType"]])
            rows = self._read_array(sparse["indices"], index_dtype, (sparse["count"], 1)).ravel()
            values = values.copy()
            values[rows] = self._read_array(sparse["values"], dtype, (sparse["count"], shape[1]))
        return _normalise_components(values, accessor)

    def _read_array(self, source: Json, dtype: np.dtype, shape: tuple[int, int]) -> Shaped[np.ndarray, "count columns"]:
        row_bytes, offset = shape[1] * dtype.itemsize, source.get("byteOffset", 0)
        stride = self._get_item("bufferViews", source["bufferView"]).get("byteStride") or row_bytes
        view = self._read_view(source["bufferView"])
        is_inside = stride >= row_bytes and 0 <= offset <= len(view) - (shape[0] - 1) * stride - row_bytes
        require(is_inside, f"it is corrupt: an accessor exceeds buffer view {source['bufferView']}")
        return np.ndarray(shape, dtype, view, offset, (stride, dtype.itemsize))

    def _read_view(self, index: int) -> memoryview:
        view = self._get_item("bufferViews", index)
        if view["buffer"] not in self.buffers:
            self.buffers[view["buffer"]] = self._read_buffer(self._get_item("buffers", view["buffer"]))
        buffer, start = self.buffers[view["buffer"]], view.get("byteOffset", 0)
        end = start + view["byteLength"]
        require(0 <= start <= end <= len(buffer), f"it is corrupt: buffer view {index} exceeds its buffer")
        return buffer[start:end]

    def _read_buffer(self, buffer: Json) -> memoryview:
        uri, byte_count = buffer.get("uri"), buffer["byteLength"]
        check_byte_count(byte_count + sum(map(len, self.buffers.values())))
        if uri is None:
            data = self.binary_chunk
        elif uri.startswith("data:"):
            data = base64.b64decode(uri.partition(",")[2], validate=True)
        else:
            data = self.read_resource(_parse_relative_uri(uri))
        require(len(data) >= byte_count, f"it is truncated: a buffer has {len(data):,} of its {byte_count:,} bytes")
        return memoryview(data)


def _get_vertex_source(primitive: Json) -> tuple[object, ...]:
    return primitive["attributes"]["POSITION"], primitive.get("targets"), primitive.get("extensions", {}).get(DRACO)


def _parse_relative_uri(uri: str) -> PurePosixPath:
    path = PurePosixPath(unquote(uri).replace("\\", "/"))
    if re.match(r"[^/]*:", str(path)) or path.is_absolute() or ".." in path.parts:
        raise UserError(f"its buffer {uri[:100]!r} is a URL or outside its directory: export it as GLB")
    return path


def _normalise_components(
    values: Shaped[np.ndarray, "rows columns"], accessor: Json
) -> Shaped[np.ndarray, "rows columns"]:
    if not accessor.get("normalized"):
        return values
    return np.maximum(values / np.iinfo(COMPONENT_TYPES[accessor["componentType"]]).max, -1)


def _compute_local_transform(node: Json) -> Transform:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    transform = np.eye(4)
    transform[:3, :3] = _compute_rotation(node.get("rotation")) * np.array(node.get("scale", 1), float)
    transform[:3, 3] = node.get("translation", 0)
    return transform


def _compute_rotation(quaternion: list[float] | None) -> Float[np.ndarray, "3 3"]:
    if quaternion is None:
        return np.eye(3)
    from scipy.spatial.transform import Rotation

    return Rotation.from_quat(quaternion).as_matrix()

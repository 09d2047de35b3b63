"""Encoders for legacy VTK, 3MF, glTF, 3Shape DCM and archives."""

import base64
import io
import json
import struct
import zipfile

import numpy as np
from scan_files import format_values

CORE = "http://schemas.microsoft.com/3dmanufacturing/core/2015/02"
PRODUCTION = "http://schemas.microsoft.com/3dmanufacturing/production/2015/06"


def encode_zip(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def encode_vtk(vertices, cells, version="4.2", encoding="ASCII", section="POLYGONS", labels=None, title="scan"):
    def encode_array(header, values, dtype):
        values = np.asarray(values, dtype).ravel()
        return (
            f"{header}\n".encode()
            + (values.tobytes() if encoding == "BINARY" else format_values(values).encode())
            + b"\n"
        )

    dataset = "UNSTRUCTURED_GRID" if section == "CELLS" else "POLYDATA"
    content = f"# vtk DataFile Version {version}\n{title}\n{encoding}\nDATASET {dataset}\n".encode()
    content += encode_array(f"POINTS {len(vertices)} float", vertices, ">f4")
    content += b"METADATA\nCOMPONENT_NAMES\n\ny\n\nINFORMATION 0\n\n"
    if version == "4.2":
        values = [value for cell in cells for value in (len(cell), *cell)]
        content += encode_array(f"{section} {len(cells)} {len(values)}", values, ">i4")
    else:
        offsets = np.cumsum([0, *map(len, cells)])
        content += encode_array(f"{section} {len(offsets)} {offsets[-1]}\nOFFSETS vtktypeint64", offsets, ">i8")
        content += encode_array("CONNECTIVITY vtktypeint64", np.concatenate(cells), ">i8")
    if section == "CELLS":
        content += encode_array(f"CELL_TYPES {len(cells)}", [7] * len(cells), ">i4")
    if labels is not None:
        content += encode_array(f"CELL_DATA {len(cells)}\nSCALARS Label int\nLOOKUP_TABLE default", labels, ">i4")
        content += encode_array(f"FIELD FieldData 1\nmy%20ids 1 {len(cells)} double", labels, ">f8")
    return content


def format_3mf_object(mesh, object_id=1):
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in mesh.vertices.tolist())
    triangles = "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in mesh.faces.tolist())
    content = f"<vertices>{vertices}</vertices><triangles>{triangles}</triangles>"
    return f'<object id="{object_id}"><mesh>{content}</mesh></object>'


def format_3mf_model(objects, items='<item objectid="1"/>', attributes=""):
    content = f"<resources>{objects}</resources><build>{items}</build>"
    return f'<model xmlns="{CORE}" xmlns:p="{PRODUCTION}" {attributes}>{content}</model>'


def encode_3mf(model, other_parts=None):
    relationship = 'Target="/3D/a.model" Type="http://schemas.microsoft.com/3dmanufacturing/2013/01/3dmodel"'
    parts = {"_rels/.rels": f"<Relationships><Relationship {relationship}/></Relationships>", "3D/a.model": model}
    return encode_zip(parts | (other_parts or {}))


def encode_dcm(mesh, schema="CA"):
    """Return a DCM file in which each face is one restart command (5) with three 16-bit indices."""
    facets = base64.b64encode(b"".join(struct.pack("<B3H", 5, *face) for face in mesh.faces)).decode()
    vertices = base64.b64encode(mesh.vertices.astype("<f4").tobytes()).decode()
    return f"""<HPS version="1.1"><Packed_geometry><Schema>{schema}</Schema><Binary_data><{schema}>
    <Facets facet_count="{len(mesh.faces)}">{facets}</Facets>
    <Vertices vertex_count="{len(mesh.vertices)}">{vertices}</Vertices>
    </{schema}></Binary_data></Packed_geometry></HPS>""".encode()


class GltfBuilder:
    """A glTF document with one mesh and one root node for each of `meshes`. Tests edit `root` before encoding."""

    def __init__(self, *meshes):
        self.buffer, self.root = b"", {"asset": {"version": "2.0"}, "bufferViews": [], "accessors": [], "meshes": []}
        for mesh in meshes:
            positions, indices = self.add_accessor(mesh.vertices), self.add_accessor(mesh.faces.ravel())
            self.root["meshes"].append({"primitives": [{"attributes": {"POSITION": positions}, "indices": indices}]})
        self.root["nodes"] = [{"mesh": index} for index in range(len(meshes))]
        self.root["scenes"] = [{"nodes": list(range(len(meshes)))}]
        self.primitive = self.root["meshes"][0]["primitives"][0]

    def add_view(self, content):
        self.root["bufferViews"].append({"buffer": 0, "byteOffset": len(self.buffer), "byteLength": len(content)})
        self.buffer += content
        return len(self.root["bufferViews"]) - 1

    def add_accessor(self, values):
        dtype, component_type, type_name = ("<f4", 5126, "VEC3") if np.ndim(values) == 2 else ("<u4", 5125, "SCALAR")
        view = self.add_view(np.asarray(values, dtype).tobytes())
        accessor = {"bufferView": view, "componentType": component_type, "type": type_name, "count": len(values)}
        self.root["accessors"].append(accessor)
        return len(self.root["accessors"]) - 1

    def encode_gltf(self, uri=None):
        uri = uri or f"data:application/octet-stream;base64,{base64.b64encode(self.buffer).decode()}"
        return json.dumps(self.root | {"buffers": [{"uri": uri, "byteLength": len(self.buffer)}]}).encode()

    def encode_glb(self):
        text = json.dumps(self.root | {"buffers": [{"byteLength": len(self.buffer)}]}).encode()
        chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.buffer), b"BIN\0")
        return b"glTF" + struct.pack("<II", 2, 12 + len(chunks) + len(self.buffer)) + chunks + self.buffer

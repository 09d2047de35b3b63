"""The editor, in a browser."""

import base64
import json
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect
from scan_files import write_file
from serving import (
    encode_scan,
    list_scans,
    make_jaw,
    read_fields,
    run_server,
    run_server_process,
    write_segmented_scan,
)

from dentaljax.io.read import read_scan
from dentaljax.segmentation.tooth import Tooth
from dentaljax.teeth import FDI_BY_UNIVERSAL, PRIMARY_TEETH

MESH, FDI = make_jaw("lower")
BRUSH_RADIUS_MM = 1.2


def map_labels(mapping):
    return np.array([mapping.get(fdi, fdi) for fdi in FDI.tolist()])


def find_top_face(fdi):
    """Return the face of tooth `fdi` that is nearest to the middle of its occlusal surface."""
    faces = np.flatnonzero((fdi == FDI) & (MESH.area_vectors[:, 2] > 0.5 * MESH.areas))
    return faces[np.linalg.norm(MESH.centres[faces, :2] - MESH.centres[fdi == FDI, :2].mean(0), axis=1).argmin()]


def get_top_point(fdi):
    return MESH.centres[find_top_face(fdi)]


def locate_point(page, point):
    """Return the page coordinates of `point`, which is in the coordinates of the displayed scan."""
    script = """async ([x, y, z]) => {
        const { viewer, visibleScans: [scan] } = (await import("./editor/main.js")).editorScreen.editor;
        const point = scan.matrix.transformPoint({ x, y, z }), { left, top } = viewer.canvas.getBoundingClientRect();
        const [column, row] = viewer.camera.createProjection()([point.x, point.y, point.z]);
        return [left + column, top + row];
    }"""
    return page.evaluate(script, list(map(float, point)))


def click_tooth(page, fdi):
    page.mouse.click(*locate_point(page, get_top_point(fdi)))


def click_button(page, name):
    page.get_by_role("button", name=name).click()


def drag_pointer(page, start, end):
    start, end = locate_point(page, start), locate_point(page, end)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def open_case(page, name):
    page.locator(".case", has=page.get_by_text(name, exact=True)).click()
    expect(page.locator("#case-name")).to_have_text(name)
    expect(page.locator("#editor-message")).to_be_hidden()


def close_case(page):
    page.get_by_role("link", name="Cases").click()


def accept_scan(page):
    page.keyboard.press("Control+s")
    expect(page.locator("#accept")).to_have_text("Accepted")


def wait_for_draft(page):
    expect(page.locator("#save-status")).to_have_text("Draft stored")


def delete_tooth(page, fdi):
    click_tooth(page, fdi)
    page.keyboard.press("Delete")


def renumber_with_neighbours(page):
    click_tooth(page, 35)
    click_button(page, "Renumber as 35")
    click_button(page, "Shift its neighbours too")


def swap_teeth(page):
    click_tooth(page, 34)
    click_button(page, "Renumber as 35")
    click_button(page, "Swap the two teeth")


def mark_missing(page):
    click_tooth(page, 44)
    click_button(page, "Mark 44 as missing")


def add_tooth(page):
    click_button(page, "Add tooth")
    click_tooth(page, 35)


def merge_teeth(page):
    click_button(page, "Merge")
    click_tooth(page, 36)
    click_tooth(page, 37)


def split_tooth(page):
    page.keyboard.press("s")
    first, second = (MESH.centres[fdi == FDI].mean(0) for fdi in (34, 35))
    across = np.cross(second - first, (0, 0, 0.5))
    drag_pointer(page, (first + second) / 2 - across, (first + second) / 2 + across)


def paint_stroke(page, target):
    page.keyboard.press("b")
    page.locator(".targets").get_by_role("button", name=target, exact=True).click()
    drag_pointer(page, get_top_point(36), get_top_point(37))


def undo_and_redo(page):
    for fdi in (37, 47, 31):
        delete_tooth(page, fdi)
    for keys in ("Control+z", "Control+z", "Control+Shift+z"):
        page.keyboard.press(keys)


def paint_tooth_of_other_jaw(page):
    page.locator("#chart").get_by_role("button", name="16").click()
    paint_stroke(page, "Tooth 16")


def make_primary(page):
    click_tooth(page, 35)
    click_button(page, "Make primary")


def assert_stroke(is_painted):
    """Check that the painted faces are near the stroke, face the camera, and reach both of its ends."""
    start, end = get_top_point(36)[:2], get_top_point(37)[:2]
    offsets = MESH.centres[is_painted, :2] - start
    fractions = np.clip(offsets @ (end - start) / np.sum((end - start) ** 2), 0, 1)
    assert np.linalg.norm(offsets - fractions[:, None] * (end - start), axis=1).max() < BRUSH_RADIUS_MM + 0.6
    assert is_painted[[find_top_face(36), find_top_face(37)]].all() and is_painted.sum() > 20
    assert (MESH.area_vectors[is_painted, 2] > -0.1 * MESH.areas[is_painted]).all()


def assert_painted_tooth(labels, _):
    assert_stroke(labels != FDI)
    assert set(labels[labels != FDI]) == {16}


def assert_painted_braces(labels, fields):
    assert_stroke(np.array(fields["face_braces"], bool))
    assert np.array_equal(labels, FDI)


def assert_tooth_35_is_restored(labels, _):
    """The prediction lacked 35, and so numbered the molars 35 and 36."""
    is_wrong = labels != FDI
    assert set(labels[is_wrong]) | set(FDI[is_wrong]) <= {0, 34, 35} and is_wrong.sum() < 0.2 * (FDI == 35).sum()


@dataclass
class Correction:
    predicted: dict  # the stub's errors, from true to predicted numbers
    perform: callable
    expected: object  # from true to saved numbers, or a function that checks the saved labels and fields


CORRECTIONS = {
    "shift": Correction({35: 34, 34: 0, 36: 35, 37: 36}, renumber_with_neighbours, {34: 0}),
    "swap": Correction({}, swap_teeth, {34: 35, 35: 34}),
    "missing": Correction({}, mark_missing, {44: 45, 45: 46, 46: 47, 47: 48}),
    "jaw": Correction(
        {}, lambda page: click_button(page, "Change to upper jaw"), {fdi: fdi - 20 for fdi in range(31, 49)}
    ),
    "side": Correction(
        {},
        lambda page: click_button(page, "Swap right and left"),
        {fdi: fdi + (10 if fdi < 40 else -10) for fdi in range(31, 49)},
    ),
    "primary": Correction({}, make_primary, {35: 75}),
    "add": Correction({35: 0, 36: 35, 37: 36}, add_tooth, assert_tooth_35_is_restored),
    "merge": Correction({}, merge_teeth, {37: 36}),
    "split": Correction({35: 34, 36: 35, 37: 36}, split_tooth, assert_tooth_35_is_restored),
    "delete": Correction({}, undo_and_redo, {37: 0, 47: 0}),
    "brush": Correction({}, paint_tooth_of_other_jaw, assert_painted_tooth),
    "braces": Correction({}, lambda page: paint_stroke(page, "Braces"), assert_painted_braces),
}


def read_displayed_labels(page):
    script = 'async () => [...(await import("./editor/main.js")).editorScreen.editor.visibleScans[0].labels]'
    return page.evaluate(script)


@pytest.fixture(scope="module")
def corrected(browser_context, tmp_path_factory):
    """Make each correction, kill the server, accept the drafts on a new one, and kill that too.

    Return the directory, and the labels that the page displayed after each correction.
    """
    directory, displayed = tmp_path_factory.mktemp("corrected"), {}
    for name, correction in CORRECTIONS.items():
        write_segmented_scan(directory / name / "a.vtp", prediction=map_labels(correction.predicted), write=["stl"])
    with browser_context.new_page() as page:
        with run_server_process(directory) as url:
            page.goto(url)
            for name, correction in CORRECTIONS.items():
                open_case(page, f"{name}/a")
                correction.perform(page)
                wait_for_draft(page)
                displayed[name] = read_displayed_labels(page)
                close_case(page)
        with run_server_process(directory) as url:
            page.goto(url)
            page.locator(".case").first.click()
            for _ in CORRECTIONS:
                wait_for_draft(page)
                accept_scan(page)
                page.keyboard.press("n")
            expect(page.locator("#open-training")).to_contain_text(f"{len(CORRECTIONS)} accepted")
    return directory, displayed


@pytest.mark.parametrize("name", CORRECTIONS)
def test_correction_changes_exactly_its_faces_in_the_label_and_stl_files(name, corrected):
    directory, expected = corrected[0] / name, CORRECTIONS[name].expected
    fields = read_fields(directory / "a")
    labels = np.array(fields["face_labels"])
    assert fields["accepted"] and fields["face_labels"] == corrected[1][name]
    if callable(expected):
        expected(labels, fields)
    else:
        assert np.array_equal(labels, map_labels(expected))
    crowns = {int(path.stem): read_scan(path).corners for path in (directory / "a.fdi").iterdir()}
    assert set(crowns) == set(labels) - {0}
    assert all(np.array_equal(corners, MESH.corners[labels == fdi]) for fdi, corners in crowns.items())
    assert (directory / "a.vtp").read_bytes() == encode_scan(prediction=map_labels(CORRECTIONS[name].predicted))


def test_edits_survive_a_stopped_server_a_closed_tab_and_a_second_tab(page, browser_context, tmp_path):
    write_segmented_scan(tmp_path / "a.vtp")
    with run_server_process(tmp_path) as url:
        page.goto(url)
        open_case(page, "a")
    delete_tooth(page, 37)
    expect(page.locator("#connection")).to_contain_text("not responding")
    page.close()

    with run_server_process(tmp_path, urlsplit(url).port):
        first, second = browser_context.new_page(), browser_context.new_page()
        for tab in (first, second):
            tab.goto(url)
            open_case(tab, "a")
        for tab, fdi in ((first, 47), (second, 31)):
            delete_tooth(tab, fdi)
            wait_for_draft(tab)
        second.reload()
        expect(first.locator(".number")).to_have_count(11)
        accept_scan(first)
    assert read_fields(tmp_path / "a")["face_labels"] == map_labels({37: 0, 47: 0, 31: 0}).tolist()


def test_brush_paints_only_visible_faces_and_stops_at_creases(page, tmp_path):
    write_segmented_scan(tmp_path / "a.vtp")
    with run_server(tmp_path) as client:
        page.goto(client.page_url)
        open_case(page, "a")
        page.keyboard.press("2")
        page.keyboard.press("b")
        click_button(page, "Ignore")
        page.get_by_label("Radius").fill("6")
        is_labial = (FDI == 31) & (MESH.area_vectors[:, 1] < -0.8 * MESH.areas)
        target = locate_point(page, MESH.centres[is_labial].mean(0))
        painted = []
        for stops_at_creases in (False, True):
            page.get_by_label("Stop at creases").set_checked(stops_at_creases)
            page.mouse.click(*target)
            painted.append(np.array(read_displayed_labels(page)) == -1)
            page.keyboard.press("Control+z")
        expect(page.locator("#save-status")).to_be_empty()
    is_lingual = (FDI == 31) & (MESH.area_vectors[:, 1] > 0.3 * MESH.areas)
    assert is_lingual.any() and not painted[0][is_lingual].any() and {0, 31, 32, 41} <= set(FDI[painted[0]])
    assert np.mean(FDI[painted[1]] == 31) > 0.9 and painted[1][is_labial].mean() > 0.7


def test_dragged_landmark_changes_the_width_and_follows_a_renumbering(page, tmp_path):
    for jaw in ("upper", "lower"):
        write_segmented_scan(tmp_path / f"ann_{jaw}.vtp", jaw)
    with run_server(tmp_path) as client:
        measurements_path = f"cases/{client.get('cases').json()['cases'][0]['id']}/measurements"

        def get_tooth(fdi):
            return next(
                tooth for tooth in client.get(measurements_path).json()["analysis"]["teeth"] if tooth["fdi"] == fdi
            )

        before = get_tooth(37)
        page.goto(client.page_url)
        open_case(page, "ann")
        page.keyboard.press("j")
        page.keyboard.press("l")
        click_tooth(page, 37)
        expect(page.locator("#overlay .mesial")).to_have_count(1)
        drag_pointer(page, before["landmarks"]["mesial"], get_top_point(37))
        click_button(page, "Renumber as 38")
        accept_scan(page)
        assert list(moved := read_fields(tmp_path / "ann_lower")["landmarks"]) == ["38"]
        assert np.allclose(moved["38"]["mesial"], get_top_point(37), atol=0.3)
        width = get_tooth(38)["mesiodistal_width_mm"]
        assert width < 0.75 * before["mesiodistal_width_mm"]
        click_button(page, "Measure")
        expect(page.locator("tr", has_text="Mesiodistal width")).to_contain_text(f"{width:.1f}")

        page.keyboard.press("r")
        click_tooth(page, 36)
        click_tooth(page, 46)
        distance = float(page.locator("#overlay text").text_content().removesuffix(" mm"))
        assert distance == pytest.approx(np.linalg.norm(get_top_point(36) - get_top_point(46)), abs=0.3)
        click_button(page, "Export")
        with page.expect_download() as download:
            click_button(page, "Teeth, CSV")
        assert download.value.suggested_filename == "ann.teeth.csv"


def test_dropped_scan_is_listed_as_text_and_painted_with_custom_classes(page, tmp_path):
    classes, name = ["other", "<i>attachment</i>"], "<img src=x onerror=alert(1)>"
    write_file(tmp_path / "labelling.json", {"classes": classes})
    with run_server(tmp_path) as client:
        page.goto(client.page_url)
        expect(page.locator("#list-message")).to_contain_text("No scans yet")
        script = """(files) => {
            const dataTransfer = new DataTransfer();
            for (const [name, text] of files) dataTransfer.items.add(new File([Uint8Array.fromBase64(text)], name));
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }"""
        page.evaluate(script, [[f"{name}.vtp", base64.b64encode(encode_scan()).decode()], ["empty.stl", ""]])
        expect(page.get_by_role("dialog")).to_contain_text("empty.stl: it is empty")
        click_button(page, "Close")
        expect(page.locator(".thumbnail img[src]")).to_have_count(1)
        page.get_by_label("Search").fill("absent")
        expect(page.locator("#list-message")).to_contain_text("No matching cases")
        page.get_by_label("Search").fill("ONERROR paint")
        open_case(page, name)
        paint_stroke(page, classes[1])
        accept_scan(page)
        assert list_scans(client)[f"{name}.vtp"]["status"] == "accepted"
    fields = read_fields(tmp_path / f"{name}.vtp")
    assert fields["classes"] == classes
    assert_stroke(np.array(fields["face_labels"]) == 1)


def test_numbering_modules(page, tmp_path):
    script = """async ([numbers, calls]) => {
        const teeth = await import("./viewer/teeth.js"), plans = await import("./editor/renumbering.js");
        const encode = (_, value) => (value instanceof Map ? Object.fromEntries(value) : value);
        return JSON.stringify([
            numbers.map((fdi) => [teeth.formatNumber(fdi, "universal"), teeth.getToothName(fdi)]),
            calls.map(([name, ...values]) => plans[name](...values)),
        ], encode);
    }"""
    numbers = [*FDI_BY_UNIVERSAL[1:], *PRIMARY_TEETH]
    plans = [
        (["planShift", [12, 11, 21, 22, 24], 11, 21], {"12": 11, "11": 21, "21": 22, "22": 23}),
        (["planShift", [13, 15, 16, 17], 15, 14], {"15": 14, "16": 15, "17": 16}),
        (["planShift", [14, 16, 17], 14, 15], {"14": 15}),
        (["planShift", [16, 17, 18], 16, 17], None),
        (["planShift", [54, 55, 16], 54, 55], {"54": 55, "55": 16, "16": 17}),
        (["planMissingTooth", [14, 15, 17, 44], 14], {"14": 15, "15": 16}),
        (["planMissingTooth", [18], 18], None),
        (["planJawChange", [11, 65]], {"11": 31, "65": 85}),
        (["planInsertion", [12, 13, 14, 21], 12, -1], {"fdi": 12, "plan": {"12": 11}}),
        (["planInsertion", [11, 12, 13, 21], 11, -1], {"fdi": 12, "plan": {"12": 13, "13": 14}}),
        (["planInsertion", FDI_BY_UNIVERSAL[1:17], 11, 1], None),
    ]
    with run_server(tmp_path) as client:
        page.goto(client.page_url)
        names, actual_plans = json.loads(page.evaluate(script, [numbers, [call for call, _ in plans]]))
    teeth = [Tooth(fdi, 1, (0, 0, 0), 1, 1) for fdi in numbers]
    assert names == [[str(tooth.universal), tooth.name] for tooth in teeth]
    assert actual_plans == [expected for _, expected in plans]

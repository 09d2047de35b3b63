"""The page of `--write html`, in a browser."""

import io

import pytest
from PIL import Image
from playwright.sync_api import expect
from serving import write_segmented_scan

from dentaljax.rendering.colours import FDI_COLOURS


def get_centre(page, selector, text):
    box = page.locator(selector).get_by_text(text, exact=True).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize(("jaw", "right", "left"), [("upper", 1, 2), ("lower", 4, 3)])
def test_page_shows_jaw_in_clinical_orientation(jaw, right, left, page, tmp_path):
    write_segmented_scan(tmp_path / "a.vtp", jaw, write=["html"])
    page.goto((tmp_path / "a.fdi.html").as_uri())
    expect(page.locator(".number")).to_have_count(14)
    molar, incisor, left_molar = (get_centre(page, ".numbers", fdi) for fdi in (f"{right}6", f"{right}1", f"{left}6"))
    assert get_centre(page, "main", "R")[0] < molar[0] < incisor[0] < left_molar[0] < get_centre(page, "main", "L")[0]
    assert (incisor[1] < molar[1]) == (jaw == "upper")
    pixel = Image.open(io.BytesIO(page.screenshot())).getpixel((molar[0], molar[1] + 16))[:3]
    assert sorted(range(3), key=pixel.__getitem__)[0] == FDI_COLOURS[10 * right + 6].argmin()

    page.mouse.click(*molar)
    expect(page.locator("tr.selected")).to_have_attribute("data-fdi", f"{right}6")
    page.get_by_label("Tooth numbers").select_option("palmer")
    expect(page.locator(".number.selected")).to_have_text(f"{jaw[0].upper()}R6")

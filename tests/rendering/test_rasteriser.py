import numpy as np
import pytest
import trimesh

from dentaljax.geometry.mesh import Mesh
from dentaljax.rendering.colours import get_class_colours
from dentaljax.rendering.rasteriser import render_mesh
from dentaljax.teeth import CLASS_NAMES, GINGIVA, IGNORE_LABEL

RED, GREEN, BLUE = range(3)


def make_spheres(*centres):
    """Return unit spheres at up to three `centres`, and face colours: red, green, then blue."""
    sphere = trimesh.creation.icosphere(2)
    vertices = np.concatenate([sphere.vertices + centre for centre in centres])
    faces = np.concatenate([sphere.faces + index * len(sphere.vertices) for index in range(len(centres))])
    return Mesh(vertices, faces), np.eye(3)[: len(centres)].repeat(len(sphere.faces), axis=0)


def find_channel_pixels(image, channel):
    """Return the row and column of each pixel in which `channel` dominates."""
    return np.argwhere(image[..., channel] > np.delete(image, channel, axis=-1).max(-1) + 40.0)


def test_sphere_renders_as_shaded_disc_on_white():
    image = render_mesh(*make_spheres((5, -7, 90)), size=100)
    assert image.shape == (100, 100, 3)
    assert image.dtype == np.uint8
    assert (image[0] == 255).all()
    assert len(find_channel_pixels(image, RED)) == pytest.approx(np.pi * 47**2, rel=0.04)
    assert image[30, 35, RED] > image[75, 75, RED] + 50, "the light comes from the upper left"


def test_edges_are_anti_aliased():
    mesh, colours = make_spheres((0, 0, 0))
    image = render_mesh(mesh, colours, size=100)
    assert np.sum((image[..., GREEN] > 50) & (image[..., GREEN] < 200)) > 100


@pytest.mark.parametrize(("height", "visible", "occluded"), [(3, GREEN, RED), (-3, RED, GREEN)])
def test_nearer_surface_occludes_farther_surface(height, visible, occluded):
    image = render_mesh(*make_spheres((0, 0, 0), (0, 0, height)), size=64)
    assert len(find_channel_pixels(image, visible)) > 2000
    assert len(find_channel_pixels(image, occluded)) == 0


def test_x_axis_points_right_and_y_axis_points_up():
    image = render_mesh(*make_spheres((0, 0, 0), (4, 0, 0), (0, 4, 0)), size=64)
    red, green, blue = (find_channel_pixels(image, channel).mean(0) for channel in (RED, GREEN, BLUE))
    np.testing.assert_allclose([green - red, blue - red], [(0, 40), (-40, 0)], atol=1)


def test_right_angle_tilt_gives_frontal_view():
    image = render_mesh(*make_spheres((0, -3, 0), (0, 0, 4), (0, 3, 0)), size=64, tilt=np.pi / 2)
    assert find_channel_pixels(image, GREEN)[:, 0].max() < find_channel_pixels(image, RED)[:, 0].min()
    assert len(find_channel_pixels(image, BLUE)) == 0


def test_image_is_invariant_to_winding():
    mesh, colours = make_spheres((0, 0, 0))
    reversed_image = render_mesh(Mesh(mesh.vertices, mesh.faces[:, ::-1]), colours, size=64)
    np.testing.assert_allclose(reversed_image.astype(int), render_mesh(mesh, colours, size=64), atol=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("faces", [np.empty((0, 3), int), np.array([[0, 0, 0]]), np.array([[0, 1, 1]])])
def test_zero_area_mesh_renders_blank_image(faces):
    assert (render_mesh(Mesh(np.eye(3), faces), np.zeros((len(faces), 3)), size=16) == 255).all()


def test_class_colours_are_distinct_and_adjacent_classes_contrast():
    colours = get_class_colours(np.array([*range(len(CLASS_NAMES)), IGNORE_LABEL]))
    assert colours.min() >= 0 and colours.max() <= 1
    distances = np.linalg.norm(colours[:, None] - colours, axis=-1)
    assert distances[np.triu_indices(len(colours), 1)].min() > 0.15
    assert np.diagonal(distances, 1)[1:-1].min() > 0.35
    assert colours[GINGIVA].argmax() == RED
    assert np.ptp(colours[IGNORE_LABEL]) == 0

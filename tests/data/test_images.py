import pytest
from PIL import Image

from cda_plugin import InputError
from cda_plugin.data.images import read_image


@pytest.mark.parametrize(
    ("file", "image", "colour"),
    [
        ("grey.png", Image.new("L", (4, 4), 90), (90, 90, 90)),
        ("cmyk.tiff", Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (4, 4), (0, 0, 0, 0)), (255, 255, 255)),
        ("half.png", Image.new("LA", (4, 4), (0, 128)), (127, 127, 127)),
        ("palette.gif", Image.new("RGB", (4, 4), (0, 0, 255)).convert("P"), (0, 0, 255)),
        ("deep.png", Image.new("I;16", (4, 4), 0x4000), (64, 64, 64)),
    ],
)
def test_images_look_as_in_a_viewer(tmp_path, file, image, colour):
    image.save(tmp_path / file)
    assert read_image(tmp_path / file).getpixel((0, 0)) == colour


def test_exif_rotation_reduced_decoding_and_the_pixel_limit(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (800, 400)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (400, 800)
    assert read_image(tmp_path / "a.jpg", shortest_side=150).size == (200, 400)
    monkeypatch.setattr("cda_plugin.data.images.MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="the limit is 1,000"):
        read_image(tmp_path / "a.jpg")

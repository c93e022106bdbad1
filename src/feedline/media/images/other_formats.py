"""What bytes are that a picture's field cannot decode, and what reads them."""

from feedline.core.magic import by_signature

HEAD = 136


def _cure(name: str, step: str) -> str:
    return (
        f'holds {name}, which feedline does not decode. Read it with Fixed("bytes"), {step} in '
        "map_rows, and cast the result to Image()."
    )


_SIGNATURES = {
    rb"II[*+]\0|MM\0[*+]": _cure("a TIFF", "call imagecodecs.tiff_decode(data)"),
    rb"\0\0\0\x0cjP  |\xffO\xffQ": _cure("a JPEG 2000", "call imagecodecs.jpeg2k_decode(data)"),
    rb"\0\0\0\x0cJXL |\xff\x0a": _cure("a JPEG XL", "call imagecodecs.jpegxl_decode(data)"),
    rb"....ftypavi[fs]": _cure("an AVIF", "call imagecodecs.avif_decode(data)"),
    rb"....ftyp(hei[cx]|mif1)": _cure("a HEIF", "decode it with pillow-heif"),
    rb"v/1\x01": _cure("an OpenEXR", "decode it with OpenEXR"),
    rb".{128}DICM": _cure("a DICOM", "decode it with pydicom"),
    rb"P[1-6]\s+(#|\d+\s+\d)": _cure("a Netpbm", "call np.array(PIL.Image.open(io.BytesIO(data)))"),
    rb"\x93NUMPY": _cure("a NumPy array", "call np.load(io.BytesIO(data))"),
    rb"(/9j/|iVBORw0KGgo)[\w+/]{8}": _cure("base64", "call base64.b64decode(data)"),
    rb"(?i:[ -~]+\.(jpe?g|png|webp|bmp|gif)\Z)": _cure("a file's name", "read that file"),
    rb"(?i:\s*<(!doctype html|html))": "holds an HTML page, which a site sent in place of the "
    'picture. Leave such records out, as on_error="skip" does.',
}


def other_format(head: bytes) -> str | None:
    """Return a message to follow the key of a value that starts so, if its format is known."""
    return by_signature(_SIGNATURES, head)

"""Trees in the layouts of TIMIT and IAM-OnDB, written from ARCTIC's speech and the pen digits."""

import numpy as np
import soundfile

from odyssey.datasets.readers.ink import side_by_side

SPEAKERS = {"TRAIN/DR1/FCJF0": "train", "TRAIN/DR2/MARC0": "train", "TEST/DR1/FAKS0": "valid"}
SPEAKERS |= {"TEST/DR1/MDAB0": "test", "TEST/DR2/MABW0": "neither"}
FORMS = {"a01-020x": "train", "d04-081": "train", "a02-050": "valid", "a01-000u": "valid", "a02-000": "test"}
FORMS |= {"a08-551z": "neither"}


def sphere(samples):
    """With the fields of TIMIT's own headers, which have no sample_coding."""
    fields = "database_id -s5 TIMIT\nchannel_count -i 1\nsample_count -i {}\nsample_rate -i 16000\n"
    fields += "sample_n_bytes -i 2\nsample_byte_format -s2 01\nsample_sig_bits -i 16\nend_head\n"
    return (
        f"NIST_1A\n   1024\n{fields.format(len(samples))}".encode().ljust(1024)
        + samples.astype("<i2").tobytes()
    )


def write_timit(root, arctic, case=str.upper):
    """Returns each split's ARCTIC recordings. Labels begin after the audio does, and end before it."""
    sources, used = iter(sorted(arctic.glob("*.wav"))), {}
    for speaker, split in SPEAKERS.items():
        (folder := root / case(speaker)).mkdir(parents=True)
        for sentence in ("SA1", "SI648", "SX37"):
            samples = soundfile.read(source := next(sources), dtype="int16")[0]
            (folder / case(f"{sentence}.WAV")).write_bytes(sphere(samples))
            soundfile.write(folder / f"{case(sentence + '.WAV')}.wav", samples, 16000)
            lines = source.with_suffix(".phn").read_text().replace("pau", "h#").splitlines()[1:-1]
            (folder / case(f"{sentence}.PHN")).write_text("\n".join(lines) + "\n")
            (folder / case(f"{sentence}.TXT")).write_text(f"0 {len(samples)} Words.\n")
            used.setdefault(split, []).extend([source] * (sentence != "SA1"))
    return used


def write_iam(root, digits):
    """Returns each form's lines, as (strokes, text)."""
    digits, written = iter(digits), {}
    for form in FORMS:
        strokes_folder, labels_folder = (root / top / form[:3] / form[:7] for top in ("lineStrokes", "ascii"))
        for folder in (strokes_folder, labels_folder):
            folder.mkdir(parents=True, exist_ok=True)
        for number in (1, 2, 3):
            own = [next(digits) for _ in range(4)]
            strokes = side_by_side([digit[0] for digit in own])
            strokes = [stroke * np.array([1, 1, 0.01]) + np.array([0, 0, 1.5e7]) for stroke in strokes]
            written.setdefault(form, []).append((strokes, "{}{} #{}{}".format(*(digit[1] for digit in own))))
            (strokes_folder / f"{form}-{number:02}.xml").write_bytes(strokes_xml(strokes).encode("latin-1"))
        lines = "\r\n".join(text for _, text in written[form])
        (labels_folder / f"{form}.txt").write_bytes(
            f"OCR:\r\n\r\ncafé\r\n\r\nCSR:\r\n\r\n{lines} \r\n\r\n".encode("latin-1")
        )
    return written


def strokes_xml(strokes):
    point = '<Point x="{:.0f}" y="{:.0f}" time="{:.2f}"/>\n'
    body = "".join(
        f'<Stroke colour="black">\n{"".join(point.format(*p) for p in s)}</Stroke>\n' for s in strokes
    )
    return (
        '<?xml version="1.0" encoding="ISO-8859-1"?>\n<WhiteboardCaptureSession>\n<WhiteboardDescription>'
        f'<SensorLocation corner="à gauche"/></WhiteboardDescription>\n<StrokeSet>\n{body}</StrokeSet>\n'
        "</WhiteboardCaptureSession>\n"
    )

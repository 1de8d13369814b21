import pytest

from fieldseg.core.redaction import redact_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GET https://ann:SECRET@host/a.tif?sig=SECRET failed", "GET https://host/a.tif failed"),
        ("https://ann:SEC/RET@host/a.tif#SECRET", "https://host/a.tif"),
        ("https://host/a.tif?sig=SE'CRET", "https://host/a.tif"),
        ("Retrying /a.tif?sig=SECRET", "Retrying /a.tif"),
        ("the key PLAKSECRET is invalid", "the key  is invalid"),
        ("models/v2@2024 does not exist", "models/v2@2024 does not exist"),
    ],
)
def test_redaction_removes_only_secrets(text, expected):
    assert redact_text(text) == expected

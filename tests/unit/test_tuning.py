"""The shortcut in logging behaves as the plain way would."""

from hypothesis import given, settings
from hypothesis import strategies as st

from plugbridge_kit._common import logfmt


@settings(derandomize=True, max_examples=300)
@given(
    st.dictionaries(
        st.text('a ="', min_size=1, max_size=2), st.text('aя ="\\\n\u00a0', max_size=3), max_size=3
    )
)
def test_the_quick_way_to_a_log_line_gives_the_same_line(values):
    careful = " ".join(f"{logfmt._key(key)}={logfmt._value(value)}" for key, value in values.items())
    assert logfmt.fields(**values) == careful

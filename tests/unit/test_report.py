from html.parser import HTMLParser

import pytest

from nbprof.analysis.core.kernel_names import short_kernel_name
from nbprof.units import duration, percent
from tests.support.traces import kernel, launch, operator, profile_of

HOSTILE = "<img src=x onerror=alert(1)></script>&\"'\x1b[2J"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_names_stay_text():
    profile = profile_of(
        operator(HOSTILE, 0, 10),
        launch(1, 2),
        kernel(HOSTILE, 1, 10, 10),
        deviceProperties=[{"id": 0, "name": HOSTILE}],
    )
    page = Page(profile._repr_html_())
    assert page.text.count(HOSTILE) >= 4
    assert "onerror" not in page.attributes
    assert "\x1b" not in str(profile)


def test_the_headline_never_calls_lost_work_idle():
    lost = str(profile_of(operator("aten::mm", 0, 10), launch(1, 2)))
    assert lost.startswith("GPU activity was not captured: 1 launch in 10.0 µs left no record.")
    assert "busy" not in lost


@pytest.mark.parametrize(
    ("full", "short"),
    [
        ("ampere_sgemm_128x64_tn", "ampere_sgemm_128x64_tn"),
        ("void a::(anonymous namespace)::softmax<float, 3>(float*)", "softmax"),
        (
            "void a::vectorized_elementwise_kernel<4, a::BinaryFunctor<a::MulFunctor<int> > >()",
            "vectorized_elementwise_kernel<MulFunctor>",
        ),
        ("_ZN2at6native11flash_attenILi4EEEvv", "flash_atten"),
        ("a name with spaces (too)", "a name with spaces (too)"),
        ("x" * 100, "x" * 63 + "…"),
    ],
)
def test_short_kernel_names(full, short):
    assert short_kernel_name(full) == short


def test_units():
    times = [0, 999, 1000, 999_600, 12_345_678, 3_600 * 10**9]
    assert list(map(duration, times)) == [
        "0 ns",
        "999 ns",
        "1.00 µs",
        "1.00 ms",
        "12.3 ms",
        "3,600 s",
    ]
    assert [percent(n, 1000) for n in (0, 1, 500, 999, 1000)] == [
        "0%",
        "<1%",
        "50%",
        ">99%",
        "100%",
    ]

import pytest

from commscope.base.errors import CommscopeError
from commscope.gating.limits import Limits, read_limits


def from_flags(**flags):
    return read_limits({key: [value] for key, value in flags.items()}, {}, None, has_baseline=True)


@pytest.mark.parametrize(("text", "share"), [("15%", 0.15), ("0.15", 0.15), (" 7 %", 0.07), ("0", 0), ("100%", 1)])
def test_shares(text, share):
    assert from_flags(max_exposed_fraction=text).max_exposed_fraction == share


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("max_exposed_fraction", "15", "ambiguous"),
        ("max_exposed_fraction", "1", "ambiguous"),
        ("max_exposed_fraction", "150%", "more than the whole"),
        ("max_exposed_fraction", "0,15", "cannot read"),
        ("max_regression", "1.05", "ambiguous"),
        ("max_regression", "-5%", "negative"),
        ("max_regression", "nan%", "cannot read"),
        ("max_exposed_ms", "nan", "cannot read"),
        ("max_exposed_ms", "inf", "cannot read"),
        ("max_exposed_ms", "1e999", "cannot read"),
        ("max_exposed_ms", "", "cannot read"),
        ("max_exposed_ms", "5%", "cannot read"),
        ("max_exposed_ms", "5s", "cannot read"),
        ("max_tail_ratio", "5%", "cannot read"),
        ("max_tail_ratio", "0.05", "below 1"),
        ("max_op_share", "30%", "needs an operation"),
        ("max_op_share", "all_to_all=30", "ambiguous"),
        ("max_op_share", "all_too_all=30%", "not an operation"),
        ("min_change_ms", "-1", "negative"),
    ],
)
def test_bad_limits_name_their_flag(key, text, message):
    with pytest.raises(CommscopeError, match=f"--{key.replace('_', '-')}: .*{message}"):
        from_flags(**{key: text})


def test_flags_win_over_the_config():
    table = {"max-exposed-ms": 5, "max_tail_ratio": 1.05, "max_op_share": {"all_to_all": "30%", "AllReduce": 0.2}}
    limits = read_limits({"max_exposed_ms": ["2.5ms"], "max_op_share": ["alltoall=10%"]}, table, "c.toml", False)
    shares = {"all_to_all": 0.1, "all_reduce": 0.2}
    assert limits == Limits(max_exposed_ns=2_500_000, max_tail_ratio=1.05, max_op_share=shares)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"max_exposed_fracton": "5%"}, "did you mean max_exposed_fraction"),
        ({"max_exposed_fraction": 15}, "ambiguous"),
        ({"max_exposed_ms": True}, "cannot read"),
        ({"max_exposed_ms": float("nan")}, "cannot read"),
        ({"max_exposed_ms": [1]}, "cannot read"),
        ({"max_exposed_ms": 1, "max-exposed-ms": 2}, "twice"),
    ],
)
def test_a_bad_config_is_refused_even_where_a_flag_overrides_it(table, message):
    with pytest.raises(CommscopeError, match=rf"c\.toml: .*{message}"):
        read_limits({"max_exposed_ms": ["1"]}, table, "c.toml", False)


@pytest.mark.parametrize(
    ("flags", "table", "has_baseline", "message"),
    [
        ({}, {}, True, "no limit"),
        ({"min_change_ms": ["1"]}, {"max_op_share": {}}, False, "no limit"),
        ({"max_regression": ["5%"], "max_exposed_ms": ["1"]}, {}, False, "add --baseline"),
        ({}, {"max_regression": "5%"}, False, "add --baseline"),
        ({"max_exposed_ms": ["1", "2"]}, {}, False, "twice"),
    ],
)
def test_limits_that_cannot_be_judged(flags, table, has_baseline, message):
    with pytest.raises(CommscopeError, match=message):
        read_limits(flags, table, "c.toml", has_baseline)

import re

import pytest

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")


def checked(outcome):
    status, *values = outcome
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS
    return values[0] if len(values) == 1 else values


@pytest.mark.parametrize("cupy", ["shim"], indirect=True)
@pytest.mark.parametrize("architecture", [70, 90])
@pytest.mark.parametrize(
    ("name", "defines"),
    [
        ("tables", {}),
        ("forest", {}),
        ("boosting", {"WIDE": 0, "NODE_ID": "u16", "CONSTRAINED": 0}),
        ("boosting", {"WIDE": 1, "NODE_ID": "u32", "CONSTRAINED": 0}),
        ("boosting", {"WIDE": 0, "NODE_ID": "u16", "CONSTRAINED": 1}),
    ],
    ids=["tables", "forest", "packed", "wide", "constrained"],
)
def test_every_kernel_compiles_without_warnings(cupy, name, defines, architecture):
    from fastensemble.backends.cuda.programs import OPTIONS, source_of

    if architecture not in checked(nvrtc.nvrtcGetSupportedArchs()):
        pytest.skip(f"this NVRTC has no sm_{architecture}")
    source = source_of(name, **defines)
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], []))
    options = [*OPTIONS, f"-arch=sm_{architecture}", "-default-device", "--ptxas-options=-v"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = b" " * checked(nvrtc.nvrtcGetProgramLogSize(program))
    checked(nvrtc.nvrtcGetProgramLog(program, log))
    report = log.decode()

    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, report
    assert [
        line for line in report.splitlines() if "warning" in line and "Architectures prior to" not in line
    ] == []
    compiled = re.findall(r"Compiling entry function '(\w+)'", report)
    assert sorted(compiled) == sorted(re.findall(r"^KERNEL\(.*?\) (\w+)", source, re.MULTILINE))
    # The packed histograms take all that a block may have when they are launched.
    for kernel, shared_bytes in re.findall(
        r"function '(\w+)'(?:(?!Compiling).)*?(\d+) bytes smem", report, re.S
    ):
        assert kernel not in ("sum_root", "sum_builds"), shared_bytes

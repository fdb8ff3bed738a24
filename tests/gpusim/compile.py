"""Compile a file of kernels into a module for the simulator.

usage: compile.py SOURCE MODULE [FLAG]... -- [LAUNCHER] COMPILER

Every access to memory, but for those to the stack frame, is made to pass its address through the
simulator first. So device memory need not be where its address says, and the host cannot touch it.
"""

import re
import subprocess
import sys
from pathlib import Path

FLAGS = """
    -std=c++17 -O1 -g1 -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti -fno-threadsafe-statics
    -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-stack-protector -fcf-protection=none
    -fno-gnu-unique -ffixed-rbx -ffixed-r15 -mno-red-zone -mstringop-strategy=libcall
    -fsanitize=alignment -fsanitize-undefined-trap-on-error -Wstack-usage=24000 -Wno-psabi
    -U_FORTIFY_SOURCE
"""

GAP = r"(?:\s|^#.*$)*"
KERNEL = re.compile(
    rf"gpusim_kernel_begin(?P<threads>(?s:.*?))gpusim_kernel_end{GAP}(?P<name>\w+)\s*\("
    r"(?:\s*const\s+(?P<type>[\w:]+)\s+(?=\w+\s*\)))?",
    re.MULTILINE,
)
OPERAND = re.compile(r"(?<=[\s*])[\w.+\-@]*\((?:%\w+)?(?:,%\w+(?:,\d)?)?\)")
UNTRANSLATED = re.compile(r"\(%rsp|\(%r15\)|@GOTPCREL|\.LC\d+.*\(%rip")
LIBC = re.compile(r"\b(?:memcpy|memmove|(memset))@PLT")


def add_table(source: str) -> str:
    """Define the kernels, and list them at the end."""
    rows: dict[str, str] = {}

    def define(match: re.Match[str]) -> str:
        name = match["name"]
        rows[name] = f'gpusim_entry<{name}>::row("{name}", {match["threads"]}),\n'
        # By reference, or each thread would copy the parameter.
        parameter = f"const {match['type']} &" if match["type"] else ""
        return f'extern "C" void {name}({parameter}' + "\n" * match[0].count("\n")

    source = KERNEL.sub(define, source)
    table = "".join(rows.values())
    return (
        f"{source}\nstatic const gpusim_kernel gpusim_kernels[] = {{ {table} {{}} }};\n"
        'extern "C" __attribute__((visibility("default"))) const gpusim_module gpusim_contents = '
        "{ __ehdr_start, __bss_start, _end, gpusim_kernels };\n"
    )


def translate(line: str) -> str:
    """Rewrite one line of assembly. The offsets from %r15 are those of gpusim_core."""
    if not line.startswith("\t") or line.startswith(("\t.", "\tlea", "\tnop")):
        return line
    if line == "\tud2":
        return "\tcall *8(%r15)"
    if re.fullmatch(r"\t(rep\w* )?(movs|stos|cmps|scas)[bwlq]", line):
        sys.exit(f"compile.py: cannot translate the addresses of {line.strip()}")
    line = LIBC.sub(lambda match: f"gpusim_{match[1] or 'memmove'}", line)
    operand = OPERAND.search(line)
    if not operand or UNTRANSLATED.search(operand[0]):
        return line
    access = f"{line[: operand.start()]}(%rbx){line[operand.end() :]}"
    return f"\tleaq {operand[0]}, %rbx\n\tcall *(%r15)\n{access}"


def run(*command: str | Path) -> None:
    if subprocess.run(command, check=False).returncode:
        sys.exit(1)


def main() -> None:
    split = sys.argv.index("--")
    source, module, *flags = sys.argv[1:split]
    compiler = [*sys.argv[split + 1 :], *FLAGS.split()]
    expanded, assembly = Path(module).with_suffix(".ii"), Path(module).with_suffix(".s")

    dependencies = ["-MD", "-MF", f"{module}.d", "-MT", module]
    run(*compiler, *flags, "-DSW_GPUSIM", *dependencies, "-E", "-x", "c++", source, "-o", expanded)
    expanded.write_text(add_table(expanded.read_text()))
    run(*compiler, "-S", expanded, "-o", assembly)
    assembly.write_text("\n".join(map(translate, assembly.read_text().split("\n"))))
    run(*compiler, "-shared", "-nostartfiles", "-Wl,-z,now,-z,defs", assembly, "-o", module)
    expanded.unlink()
    assembly.unlink()


if __name__ == "__main__":
    main()

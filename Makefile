# These targets install what they need first. Plain CMake works too: see docs/building.md.
.PHONY: demo test test-torch-versions lint overhead overhead-python clean

demo:
	@tools/setup/build.sh flopwatch_command
	build/release/flopwatch bench dit-s-4 --steps 10 --output runs/demo

test:
	@tools/setup/build.sh
	ctest --preset release --parallel 2
	@tools/setup/python.sh test

test-torch-versions:
	@tools/setup/python.sh torch-versions

lint:
	@tools/setup/lint.sh

overhead:
	@tools/setup/build.sh flopwatch_overhead
	build/release/bench/flopwatch_overhead

overhead-python:
	@tools/setup/python.sh overhead

clean:
	rm -rf build

# These targets install what they need first. Plain CMake works too: see docs/building.md.
.PHONY: demo test lint overhead clean

demo:
	@tools/setup/build.sh flopwatch_command
	build/release/flopwatch bench dit-s-4 --steps 10 --output runs/demo

test:
	@tools/setup/build.sh
	ctest --preset release --parallel 2

lint:
	@tools/setup/lint.sh

overhead:
	@tools/setup/build.sh flopwatch_overhead
	build/release/bench/flopwatch_overhead

clean:
	rm -rf build

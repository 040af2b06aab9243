# Only a tier's own source gets its instruction set, so that one binary runs on any CPU.

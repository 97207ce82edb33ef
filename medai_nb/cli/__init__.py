"""The `medai` command. `main` has its options, and each other module the work behind a command or two."""

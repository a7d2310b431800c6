#![no_main]

pulkdb_fuzz::target!(COMMANDS);

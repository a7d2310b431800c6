#![no_main]

pulkdb_fuzz::target!(FILTERS);

#![no_main]

pulkdb_fuzz::target!(BSON);

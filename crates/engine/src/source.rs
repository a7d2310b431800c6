impl pulkdb_pipeline::Source for crate::Txn {}

//! The `storageEngine` option of collections and indexes. It is checked, and kept for listings and dumps, but
//! has no effect.

use pulkdb_value::{Code, Document, Result, Value, bail, ensure};

pub fn check_storage_engine(engines: &Document) -> Result<()> {
    for (engine, settings) in engines.iter() {
        let Value::Document(settings) = settings else {
            bail!(Code::BadValue, "'storageEngine.{engine}' has to be an embedded document.")
        };
        ensure!(
            engine == "wiredTiger",
            Code::InvalidOptions,
            "{engine} is not a registered storage engine for this server"
        );
        for (name, value) in settings.iter() {
            ensure!(name == "configString", Code::InvalidOptions, "'{name}' is not a supported option.");
            let Some(config) = value.as_str() else {
                bail!(Code::TypeMismatch, "'configString' must be a string.")
            };
            check_config_string(config)?;
        }
    }
    Ok(())
}

/// Checks the keys of a list such as `block_compressor=zstd,log=(enabled=false)`.
fn check_config_string(config: &str) -> Result<()> {
    const KEYS: &str = "access_pattern_hint allocation_size app_metadata assert block_allocation block_compressor \
        cache_resident checksum collator columns dictionary encryption exclusive format huffman_key huffman_value \
        ignore_in_memory_cache_size immutable import internal_item_max internal_key_max internal_key_truncate \
        internal_page_max key_format key_gap leaf_item_max leaf_key_max leaf_page_max leaf_value_max log \
        memory_page_image_max memory_page_max os_cache_dirty_max os_cache_max prefix_compression \
        prefix_compression_min source split_deepen_min_child split_deepen_per_child split_pct tiered_storage type \
        value_format verbose write_timestamp_usage";
    ensure!(!config.contains('\0'), Code::FailedToParse, "malformed 'configString' value.");
    let mut depth = 0_i64;
    let ends_setting = |letter| {
        depth += i64::from(matches!(letter, '(' | '[')) - i64::from(matches!(letter, ')' | ']'));
        letter == ',' && depth == 0
    };
    for key in
        config.split(ends_setting).filter_map(|setting| setting.split(['=', ':']).next()).map(str::trim)
    {
        let is_known = key.is_empty() || KEYS.split_whitespace().any(|known| known == key);
        ensure!(is_known, Code::BadValue, "22: Invalid argument - unknown configuration key '{key}'");
    }
    Ok(())
}

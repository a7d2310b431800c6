//! The actions that a privilege can allow.

macro_rules! actions {
    ($($variant:ident)*) => {
        /// Spelled as in MongoDB, but for the first letter. Those of features that pulkdb lacks are here
        /// so that existing role definitions load.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[expect(clippy::enum_variant_names, reason = "`anyAction` is MongoDB's name")]
        pub enum Action { $($variant,)* }

        const NAMES: &[(Action, &str)] = &[$((Action::$variant, stringify!($variant)),)*];
    };
}

actions! {
    AddShard AllCollectionStats Analyze AnalyzeShardKey AnyAction AppendOplogNote ApplicationMessage
    ApplyOps AuditConfigure AuthSchemaUpgrade BypassDefaultMaxTimeMS BypassDocumentValidation
    BypassWriteBlockingMode ChangeCustomData ChangeOwnCustomData ChangeOwnPassword ChangePassword
    ChangeStream CheckMetadataConsistency CleanupOrphaned CleanupStructuredEncryptionData ClearJumboFlag
    CollMod CollStats Compact CompactStructuredEncryptionData ConfigureQueryAnalyzer ConnPoolStats
    ConnPoolSync ConvertToCapped CreateCollection CreateIndex CreateRole CreateSearchIndexes CreateUser
    DbCheck DbHash DbStats DropCollection DropConnections DropDatabase DropIndex DropRole DropSearchIndex
    DropUser EnableProfiler EnableSharding Find FlushRouterConfig ForceUUID Fsync GetClusterParameter
    GetCmdLineOpts GetDatabaseVersion GetDefaultRWConcern GetLog GetParameter GetShardMap GetShardVersion
    GrantRole HostInfo Impersonate IndexStats Inprog Insert Internal InvalidateUserCache KillAnyCursor
    KillAnySession KillCursors Killop ListCachedAndActiveUsers ListClusterCatalog ListCollections
    ListDatabases ListIndexes ListSampledQueries ListSearchIndexes ListSessions ListShards LogRotate
    MoveChunk MoveCollection Netstat PlanCacheIndexFilter PlanCacheRead PlanCacheWrite
    PerformRawDataOperations QuerySettings QueryStatsRead QueryStatsReadTransformed ReIndex
    RefineCollectionShardKey Remove RemoveShard RenameCollectionSameDB ReplSetConfigure ReplSetGetConfig
    ReplSetGetStatus ReplSetResizeOplog ReplSetStateChange ReshardCollection Resync RevokeRole
    RotateCertificates ServerStatus SetAuthenticationRestriction SetClusterParameter SetDefaultRWConcern
    SetFeatureCompatibilityVersion SetParameter SetUserWriteBlockMode ShardingState Shutdown SplitChunk
    SplitVector StorageDetails Top Touch Unlock Update UpdateSearchIndex UseUUID Validate ViewRole ViewUser
}

impl Action {
    pub fn named(name: &str) -> Option<Self> {
        let (action, _) = NAMES.iter().find(|(_, known)| known.eq_ignore_ascii_case(name))?;
        (action.name() == name).then_some(*action)
    }

    pub fn name(self) -> String {
        let (first, rest) = NAMES[self as usize].1.split_at(1);
        first.to_lowercase() + rest
    }
}

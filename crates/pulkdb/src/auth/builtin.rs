//! MongoDB's built-in roles, less their privileges on features that pulkdb lacks.

use super::Action::{self, *};
use super::{Name, Pattern, Privileges};

use Target::{Anything, Buckets, Cluster, In, Own};

#[derive(Clone, Copy)]
enum Target {
    /// A collection of the role's database, or with an empty name all the ordinary ones.
    Own(&'static str),
    /// A database and a collection; an empty name stands for any.
    In(&'static str, &'static str),
    /// Those of every time series.
    Buckets,
    Cluster,
    Anything,
}

struct Role {
    name: &'static str,
    /// Exists in every database, not only in `admin`.
    everywhere: bool,
    includes: &'static [&'static str],
    grants: &'static [(&'static [Target], &'static [Action])],
}

#[rustfmt::skip]
const READ: &[Action] = &[
    ChangeStream, CollStats, DbHash, DbStats, Find, KillCursors, ListCollections, ListIndexes, ListSearchIndexes,
    PerformRawDataOperations, PlanCacheRead,
];
#[rustfmt::skip]
const WRITE: &[Action] = &[
    CleanupStructuredEncryptionData, CompactStructuredEncryptionData, ConvertToCapped, CreateCollection, CreateIndex,
    CreateSearchIndexes, DropCollection, DropIndex, DropSearchIndex, Insert, Remove, RenameCollectionSameDB, Update,
    UpdateSearchIndex,
];
#[rustfmt::skip]
const ADMINISTER: &[Action] = &[
    Analyze, BypassDocumentValidation, CollMod, CollStats, Compact, ConfigureQueryAnalyzer, ConvertToCapped,
    CreateCollection, CreateIndex, CreateSearchIndexes, DbStats, DropCollection, DropDatabase, DropIndex, DropSearchIndex,
    EnableProfiler, ListCollections, ListIndexes, ListSearchIndexes, PerformRawDataOperations, PlanCacheIndexFilter,
    PlanCacheRead, PlanCacheWrite, ReIndex, RenameCollectionSameDB, StorageDetails, UpdateSearchIndex, Validate,
];
const RESIZE_PROFILE: &[Action] = &[ConvertToCapped, CreateCollection, DropCollection];
#[rustfmt::skip]
const MANAGE_USERS: &[Action] = &[
    ChangeCustomData, ChangePassword, CreateRole, CreateUser, DropRole, DropUser, GrantRole, RevokeRole,
    SetAuthenticationRestriction, ViewRole, ViewUser,
];
#[rustfmt::skip]
const RESTORE: &[Action] = &[
    BypassDocumentValidation, CollMod, ConvertToCapped, CreateCollection, CreateIndex, CreateSearchIndexes,
    DropCollection, Insert, PerformRawDataOperations, UpdateSearchIndex,
];

const ANY: Target = In("", "");
const ANY_SCRIPTS: Target = In("", "system.js");
const ANY_PROFILE: Target = In("", "system.profile");
const ANY_USERS: Target = In("", "system.users");
const CONFIG: Target = In("config", "");
const LOCAL: Target = In("local", "");
const ROLES_COLLECTION: Target = In("admin", "system.roles");
const VERSION: Target = In("admin", "system.version");

const fn database_role(
    name: &'static str,
    includes: &'static [&'static str],
    grants: &'static [(&'static [Target], &'static [Action])],
) -> Role {
    Role { name, everywhere: true, includes, grants }
}

const fn admin_role(
    name: &'static str,
    includes: &'static [&'static str],
    grants: &'static [(&'static [Target], &'static [Action])],
) -> Role {
    Role { everywhere: false, ..database_role(name, includes, grants) }
}

#[rustfmt::skip]
const ROLES: &[Role] = &[
    database_role("read", &[], &[(&[Own(""), Own("system.js")], READ)]),
    database_role("readWrite", &["read"], &[(&[Own(""), Own("system.js")], WRITE)]),
    database_role("dbAdmin", &[], &[
        (&[Own("")], ADMINISTER),
        (&[Own("system.profile")], READ),
        (&[Own("system.profile")], RESIZE_PROFILE),
    ]),
    database_role("userAdmin", &[], &[(&[Own("")], MANAGE_USERS)]),
    database_role("dbOwner", &["readWrite", "dbAdmin", "userAdmin"], &[]),
    database_role("enableSharding", &[], &[(&[Own("")], &[EnableSharding])]),

    admin_role("readAnyDatabase", &[], &[(&[ANY, ANY_SCRIPTS, Buckets], READ), (&[Cluster], &[ListDatabases])]),
    admin_role("readWriteAnyDatabase", &["readAnyDatabase"], &[(&[ANY, ANY_SCRIPTS, Buckets], WRITE)]),
    admin_role("dbAdminAnyDatabase", &[], &[
        (&[ANY, Buckets], ADMINISTER),
        (&[ANY_PROFILE], READ),
        (&[ANY_PROFILE], RESIZE_PROFILE),
        (&[Cluster], &[ApplyOps, ListDatabases]),
    ]),
    admin_role("userAdminAnyDatabase", &[], &[
        (&[ANY, CONFIG, LOCAL], MANAGE_USERS),
        (&[ANY_USERS, ROLES_COLLECTION, VERSION], READ),
        (&[In("admin", "system.users"), ROLES_COLLECTION], &[CreateIndex, DropIndex]),
        (&[Cluster], &[AuthSchemaUpgrade, InvalidateUserCache, ListDatabases, ViewUser]),
    ]),

    admin_role("clusterMonitor", &[], &[
        (&[CONFIG, LOCAL], READ),
        (&[ANY, CONFIG, LOCAL, Buckets], &[CollStats, DbStats, IndexStats]),
        (&[ANY_PROFILE, In("local", "system.replset")], &[Find]),
        (&[Cluster], &[
            AllCollectionStats, ConnPoolStats, GetCmdLineOpts, GetDefaultRWConcern, GetLog, GetParameter, HostInfo, Inprog,
            ListClusterCatalog, ListDatabases, ListSessions, ListShards, Netstat, QueryStatsRead, ReplSetGetConfig,
            ReplSetGetStatus, ServerStatus, ShardingState, Top, UseUUID,
        ]),
    ]),
    admin_role("clusterManager", &[], &[
        (&[CONFIG, In("local", "system.replset")], READ),
        (&[CONFIG, LOCAL], &[Insert, Remove, Update]),
        (&[Cluster], &[
            AppendOplogNote, ApplicationMessage, GetClusterParameter, GetDefaultRWConcern, ListSessions, ListShards,
            QuerySettings, ReplSetConfigure, ReplSetGetConfig, ReplSetGetStatus, ReplSetStateChange, SetClusterParameter,
            SetDefaultRWConcern, SetFeatureCompatibilityVersion,
        ]),
    ]),
    admin_role("hostManager", &[], &[
        (&[ANY], &[KillCursors]),
        (&[Cluster], &[
            ApplicationMessage, Compact, ConnPoolSync, DropConnections, Fsync, InvalidateUserCache, KillAnyCursor,
            KillAnySession, Killop, LogRotate, ReplSetResizeOplog, RotateCertificates, SetParameter, Shutdown, Unlock,
        ]),
    ]),
    admin_role("clusterAdmin", &["clusterMonitor", "clusterManager", "hostManager"], &[(&[ANY], &[DropDatabase])]),

    admin_role("backup", &[], &[
        (&[Anything], &[CollStats, ListCollections, ListIndexes, ListSearchIndexes]),
        (&[ANY, CONFIG, LOCAL, ANY_SCRIPTS, ANY_USERS, ANY_PROFILE, ROLES_COLLECTION, VERSION, Buckets], &[Find, PerformRawDataOperations]),
        (&[Cluster], &[AppendOplogNote, GetParameter, ListDatabases, ServerStatus, SetUserWriteBlockMode, UseUUID]),
    ]),
    admin_role("restore", &[], &[
        (&[ANY, CONFIG, LOCAL, ANY_SCRIPTS, ANY_USERS, VERSION, Buckets], RESTORE),
        (&[ANY], MANAGE_USERS),
        (&[ANY_USERS], &[Find, Remove, Update]),
        (&[VERSION, In("admin", "tempusers"), In("admin", "temproles")], &[Find]),
        (&[ROLES_COLLECTION], &[CreateIndex]),
        (&[In("", "system.views")], &[DropCollection]),
        (&[Anything], &[ListCollections]),
        (&[Cluster], &[ApplyOps, BypassWriteBlockingMode, ForceUUID, GetParameter, SetUserWriteBlockMode, UseUUID]),
    ]),

    admin_role(
        "root",
        &["readWriteAnyDatabase", "dbAdminAnyDatabase", "userAdminAnyDatabase", "clusterAdmin", "backup", "restore"],
        &[(&[Anything], &[Validate]), (&[Cluster], &[BypassDefaultMaxTimeMS])],
    ),
    admin_role("__system", &[], &[(&[Anything], &[AnyAction])]),
];

fn roles_in(database: &str) -> impl Iterator<Item = &'static Role> {
    // An empty name would be read as "any database".
    let valid = pulkdb_value::Namespace::is_valid_database(database);
    ROLES.iter().filter(move |role| valid && (role.everywhere || database == "admin"))
}

pub fn names(database: &str) -> impl Iterator<Item = Name> {
    roles_in(database).map(move |role| Name::new(role.name, database))
}

pub fn is_builtin(name: &Name) -> bool {
    roles_in(&name.database).any(|role| role.name == name.name)
}

/// `None` if there is no such built-in role.
pub fn privileges(name: &Name) -> Option<Privileges> {
    let role = roles_in(&name.database).find(|role| role.name == name.name)?;
    let mut all = Privileges::default();
    for (targets, actions) in role.grants {
        for target in *targets {
            let pattern = match target {
                Own(collection) => Pattern::names(&name.database, collection),
                In(database, collection) => Pattern::names(database, collection),
                Buckets => Pattern::buckets("", ""),
                Cluster => Pattern::Cluster,
                Anything => Pattern::Anything,
            };
            all.grant(pattern, actions.iter().copied());
        }
    }
    for included in role.includes {
        all.add(&privileges(&Name::new(included, &name.database))?);
    }
    Some(all)
}

/// What a client on this machine may do until the first user or role exists.
pub fn localhost_exception() -> Privileges {
    let mut privileges = Privileges::default();
    privileges.grant(Pattern::names("admin", ""), [CreateRole, CreateUser, GrantRole]);
    privileges.grant(Pattern::Cluster, [ReplSetConfigure, ReplSetGetStatus]);
    privileges
}

//! What to do instead of a method that is not served.

pub fn instead_of(method: &str) -> Option<&'static str> {
    Some(match method {
        "refreshNodes" => {
            "use `basalt admin drain HOST` to decommission a node, and `basalt admin forget HOST` to remove one"
        }
        "saveNamespace" | "rollEdits" | "rollEditLog" | "restoreFailedStorage" => {
            "name nodes save their state by themselves, and `basalt admin fsimage save FILE` writes an image"
        }
        "rollingUpgrade" | "finalizeUpgrade" | "upgradeStatus" => {
            "use `basalt admin upgrade hold`, `status` and `finish`"
        }
        "metaSave" => "use `basalt status` and `basalt fs fsck /`",
        "transitionToActive" | "transitionToStandby" | "transitionToObserver" => {
            "the name nodes elect their leader, which `basalt admin quorum list` shows, and which hands over when it is stopped"
        }
        "setBalancerBandwidth"
        | "getBalancerBandwidth"
        | "getBlocks"
        | "getBlockKeys"
        | "versionRequest" => {
            "blocks are balanced in the background, at the rate of `basalt start --set datanode.repair_rate=SIZE`"
        }
        "refreshUserToGroupsMappings" => "groups are looked up again within a minute",
        "refreshSuperUserGroupsConfiguration"
        | "refreshServiceAcl"
        | "refreshCallQueue"
        | "refresh"
        | "startReconfiguration"
        | "getReconfigurationStatus"
        | "listReconfigurableProperties" => {
            "restart the node to change a setting, all of which `basalt config reference` lists"
        }
        "getDatanodeInfo" | "getVolumeReport" => "use `basalt status` and `basalt fs df`",
        "shutdownDatanode" | "evictWriters" => {
            "use `basalt admin drain HOST`, or stop the node's process"
        }
        "triggerBlockReport" | "refreshNamenodes" => {
            "data nodes report to every name node by themselves, as `basalt status` shows"
        }
        "submitDiskBalancerPlan" | "queryDiskBalancerPlan" | "cancelDiskBalancerPlan" => {
            "to empty a node's disks, use `basalt admin drain HOST`"
        }
        "satisfyStoragePolicy" | "enableErasureCodingPolicy" | "addErasureCodingPolicies" => {
            FEWER_REPLICAS
        }
        "createSymlink" => "make links on `basalt mount`, or copy them with `basalt fs put -r`",
        _ => return None,
    })
}

pub const FEWER_REPLICAS: &str =
    "every block is replicated on disks, and `basalt fs setrep` lowers the count for cold data";

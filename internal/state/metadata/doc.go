// Package metadata is the cluster's state machine: brokers, topics, leaders, settings and producer ids.
//
// It does no I/O and reads no clock or random source. Applying the same commands at the same log indexes
// gives the same Image on every node, elections included. An Image never changes, so any goroutine may read
// one without a lock; callers must not write to what they get from it.
//
// # Who may lead
//
// A leader commits records only while its ISR has Image.Quorum members. A replica that leaves a smaller ISR
// therefore goes on holding every committed record, and is remembered until the ISR is large enough again.
// The leader comes from the first of these groups that has any member, and the partition waits if none of them is active:
//
//  1. ISR.
//  2. ELR: those that left the ISR, and have since stopped cleanly, with all that they acknowledged on disk
//     (RegisterBroker.Synced, from level 2), or not at all.
//  3. Cached: those that were killed since, on a machine that kept running.
//  4. The last leader, though it may have lost what it had not synced.
//  5. The rest of LastKnownELR, if the last leader's disk was wiped or its broker unregistered.
//
// A replica whose disk hangs leaves the ISR as a fenced broker's does, and is passed over until it is back (SuspendReplicas, from level 2).
//
// A leader gets a new min.insync.replicas in the same image as the ISR that it applies to. So a change keeps
// the ELR true, unless it lets the present ISR commit: then that very command empties the ELR. The same goes for
// a default minimum that changes with the replica count or the feature level.
//
// When all five groups are empty, the brokers say what their replicas hold (OfferReplicas, from level 2). One that used to
// be in a group also says where the committed records end, even if it has lost them, and a sound replica that reaches there
// is elected. If that end is only a lower bound, the partition waits for every replica's offer and takes the latest log.
//
// A replica of the first three groups can have lost records without knowing, as when its filesystem was rolled back. From level 2,
// a follower that holds committed records which such a leader lacks reports the leader with LoseReplicas, and the next in line leads.
//
// An unclean election does not wait: it goes on down the list, then to the fullest offer, and then to any active replica.
//
// After the quorum has been rebuilt (Image.Restore), none of the groups can be believed, and all are empty. The brokers say
// which replicas they hold (ReportHoldings). Once all have, the holder whose offer has the latest log leads.
//
// # Stored format
//
// Commands, snapshots and forwarded outcomes share one envelope:
//
//	version (1 byte) | kind (1 byte) | body | CRC-32C of all that (4 bytes, big-endian)
//
// The version is the feature level that it takes to read the envelope: 2 for the kinds from 25 to 254 and for
// the snapshot of a cluster at level 2, and otherwise 1. What a command does may depend on the cluster's level, but on no
// node's release. A newer version or an unknown kind is refused with ErrNewerFormat. In a body, an id is 16 bytes, a string
// or a [list] starts with its length, and all else is a zigzag varint, with 0 and 1 for false and true.
//
//	kind 0    snapshot            index [broker] [unregistered broker] [node config] [group:string config]
//	                              [topic] [deleted:id] credentials nextProducerID [acl] [quota]
//	                              and in version 2: level capacity [node declaration] complete
//	                              and last, if the quorum was rebuilt: generation [awaited:node] [heard:node] [adopted:id] finished
//	kind 1    RegisterBroker      broker previousEpoch stop
//	kind 2    CreateTopics        [topic]
//	kind 3    DeleteTopics        [id]
//	kind 4    ReserveProducerIDs  count
//	kind 5    FenceBroker         node epoch
//	kind 6    UnfenceBroker       node epoch
//	kind 7    ShutDownBroker      node epoch
//	kind 8    UnregisterBroker    node
//	kind 9    AlterPartitions     node epoch [topic:id index leaderEpoch partitionEpoch [node epoch]]
//	kind 10   ElectLeaders        unclean [topic:id index]
//	kind 11   Reassign            keepReplicaCount [topic:id index [node]]
//	kind 12   CreatePartitions    [topic:id first [partition]]
//	kind 13   Configure           [scope (topic:id, node or group:string) before:config after:config [node config]]
//	kind 14   LoseReplicas        node epoch wiped [topic:id index]
//	kind 20   CreateACLs          [acl]
//	kind 21   DeleteACLs          [acl]
//	kind 22   AlterQuotas         [quota]
//	kind 24   SetCredentials      credentials
//	kind 25   RaiseLevel          level
//	kind 26   SetCapacity         capacity
//	kind 30   OfferReplicas       [topic:id index leaderEpoch offer committed]
//	kind 31   SuspendReplicas     node epoch resume [topic:id index]
//	kind 32   VoidFetches         [topic:id index leaderEpoch]
//	kind 45   DeclareAccess       node declaration
//	kind 46   SettleAccess        [departed:node] complete
//	kind 47   ChangePassword      credential provedKey:string
//	kind 55   RegisterBroker      broker previousEpoch stop [topic:id [step]], when it lists synced replicas
//	kind 60   ReportHoldings      node epoch [peer:node] [name:string id [index] config]
//	kind 61   FinishRestoration
//	kind 255  outcome             [code message:string] firstProducerID
//
//	broker     node epoch rack:string [listener:string host:string port] directory:id incarnation
//	           fenced shuttingDown minISR uncleanElection
//	topic      name:string id [partition] config
//	credentials  [credential] decoyKey:string
//	credential   mechanism user salt storedKey serverKey (all strings) iterations
//	declaration  enforced [superUser:string] allowUncovered [principal:string] authenticates mechanism:string user:string
//	acl        resourceType patternType name:string principal:string host:string operation permission
//	quota      (scope name:string) for the user and for the client id, then the produce and fetch rates
//	capacity   partitions acls
//	config     [name:string value:string]
//	partition  leader leaderEpoch partitionEpoch lastLeader, then a [node] for each of
//	           Replicas, ISR, ELR, LastKnownELR, Cached, Failed, Adding and Removing
//	           and in version 2: cleanSince, then 0, or 1 recovery, or 2 copies [holder:node] recovery
//	recovery   committed [offer] [node epoch]
//	offer      node epoch damaged bytes end covers:end
//	committed  certainty end
//	end        leaderEpoch offset
//
// A step is a partition's index less the one before it in the list, or less 0.
// Stop and scope are the values of their constants. A snapshot has brokers by node, groups, topics
// and settings by name, and deleted ids oldest first.
package metadata

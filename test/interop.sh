#!/usr/bin/env bash
# Runs the tests that need other software (Apache Kafka, Java, kcat, Chromium, clients for Python and Node.js), and installs what is missing.
#
#   test/interop.sh install     only installs, so that go test -tags interop can run single tests
#   test/interop.sh quick       the interop tests but for the slowest; five to ten minutes
#   test/interop.sh power       only 100 power cuts, on ext4 and XFS; it takes root
#   test/interop.sh disks       only the disks that hang, crawl, fill up, die and rot, and the recovery runbook; it takes root
#   test/interop.sh simulation  only 100,000 simulated histories; it needs only Go, and about 20 minutes of CPU
#   test/interop.sh [full]      all of them, the long fault tests, franz-go's own tests, the mutants, and each fuzz target on FUZZ_INPUTS inputs (default 100000)
set -euo pipefail
cd "$(dirname "$0")/.."

mode=${1:-full}
if [[ $# -gt 1 || ! $mode =~ ^(install|quick|power|disks|simulation|full)$ ]]; then
	echo "usage: $0 [install|quick|power|disks|simulation|full]" >&2
	exit 2
fi

install_missing_tools() {
	local packages=() as_root=()
	PATH=$PATH:/usr/sbin command -v mkfs.ext4 >/dev/null || packages+=(e2fsprogs)
	PATH=$PATH:/usr/sbin command -v mkfs.xfs >/dev/null || packages+=(xfsprogs)
	if [[ $mode != power && $mode != disks ]]; then
		command -v kcat >/dev/null || packages+=(kcat)
		command -v chromium >/dev/null || packages+=(chromium)
		command -v javac >/dev/null || packages+=(default-jdk-headless)
		command -v mvn >/dev/null || packages+=(maven)
		command -v npm >/dev/null || packages+=(npm)
		python3 -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)
	fi
	[[ ${#packages[@]} -gt 0 ]] || return 0
	if ! command -v apt-get >/dev/null; then
		echo "$0: there is no apt-get here; install the equivalents of: ${packages[*]}" >&2
		exit 1
	fi
	[[ $EUID -eq 0 ]] || as_root=(sudo)
	"${as_root[@]}" apt-get update
	"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${packages[@]}"
}

# The tests look for the clients in this folder. A list is written once its packages are in place.
install_clients() {
	local cache=${XDG_CACHE_HOME:-$HOME/.cache}/millrace/clients
	local for_python=(confluent-kafka==2.16.2 kafka-python==3.0.13) for_node=(kafkajs@2.2.4)
	if [[ $(cat "$cache/python/list" 2>/dev/null) != "${for_python[*]}" || ! -x $cache/python/bin/python ]]; then
		python3 -m venv --clear "$cache/python"
		"$cache/python/bin/pip" install --quiet --disable-pip-version-check "${for_python[@]}"
		echo "${for_python[*]}" >"$cache/python/list"
	fi
	if [[ $(cat "$cache/node/list" 2>/dev/null) != "${for_node[*]}" ]]; then
		npm install --prefix "$cache/node" --no-audit --no-fund --ignore-scripts "${for_node[@]}"
		echo "${for_node[*]}" >"$cache/node/list"
	fi
}

# Go fuzzes one target at a time. A listing has a package's targets and then its "ok" line.
# The limit is a count because Go 1.26 sometimes reports the end of a time limit as a failure.
fuzz_every_target() {
	local listing targets package target
	listing=$(go test -list '^Fuzz' millrace/...)
	targets=$(awk '/^Fuzz/ { names[n++] = $1 } /^ok/ { for (i = 0; i < n; i++) print $2, names[i]; n = 0 }' <<<"$listing")
	if [[ -z $targets ]]; then
		echo "$0: found no fuzz target" >&2
		exit 1
	fi
	while read -r package target; do
		echo "fuzzing $target in $package"
		go test "$package" -run '^$' -fuzz "^$target\$" -fuzztime "${FUZZ_INPUTS:-100000}x" -fuzzminimizetime 1x </dev/null
	done <<<"$targets"
}

# The quick run leaves these out. They start many JVMs, or compile everything again, for another architecture or from the project's history.
slowest_tests=(
	TestALaggingReplicaOfKafkaIsNotImported
	TestGroupsWithJava
	TestHiddenTopicsOfKafka
	TestInstalledFromTheArchive
	'TestKafkasDumpToolObjects.*'
	TestKafkasPerformanceToolsRun
	TestKafkasToolsAdministerTheCluster
	TestKafkasToolsManageACLsAndQuotas
	TestKafkasToolsManageGroups
	TestRoundTripWithJava
	'TestStreams.*'
	'TestUpgrade.*'
)

# Runs the tests that the tag adds. The others are left to a plain go test.
run_interop_tests() {
	local packages=(./test/... ./server ./internal/launch/kafkadist ./internal/transport/certs ./cmd/millrace/internal/cli ./perf/internal/bench) plain
	plain=$(go test -list '^Test' "${packages[@]}" | grep '^Test' | paste -sd '|')
	[[ $mode == full ]] || plain+=$(printf '|%s' "${slowest_tests[@]}")
	# One package at a time, since each runs brokers that take every CPU.
	go test -tags interop,invariants -count 1 -p 1 -timeout 30m -skip "^($plain)\$" "${packages[@]}"
}

cut_power() {
	go test -tags invariants -count 1 -timeout 1h -v ./test/cluster -run PowerCuts -cuts 100
}

sick_disk_tests='(Disk|Quorum|OpenFiles)Faults|Hangs|HungDisk|OnlyDisk|FullDisk|FullLeader|BitRot|Scrubbing|Blocks|MayOpenFiles|Runbook|Recoveries|OldQuorum'

# The tests log the gaps and times that they see.
sicken_disks() {
	go test -tags invariants -count 1 -timeout 1h -v ./test/cluster -run "$sick_disk_tests" -long
	go test -tags invariants -count 1 -timeout 30m -v ./test/cluster -run TwentyThousand -long
}

simulate() {
	go test -tags invariants -count 1 -timeout 2h -v ./test/simulation -run TestSeeds -sim.seeds 100000
}

if [[ $mode == simulation ]]; then
	simulate
	exit
fi
install_missing_tools
if [[ $mode == power ]]; then
	CI=true cut_power # Without loop devices it fails, since skipping would leave nothing.
	exit
fi
if [[ $mode == disks ]]; then
	CI=true sicken_disks
	exit
fi
install_clients
[[ $mode != install ]] || exit 0
run_interop_tests
if [[ $mode == full ]]; then
	go test -race -tags invariants -timeout 30m ./test/... ./perf/...
	go test -tags invariants -count 1 -timeout 30m ./test -run 'Kill9|Siege' -long
	go test -count 1 -timeout 2h -tags interop,invariants ./test/cluster -run 'Faults|GroupsOutlive' -skip "$sick_disk_tests" -long
	sicken_disks
	cut_power
	simulate
	go test -count 1 -timeout 2h ./test/simulation -run Mutants -sim.mutants
	go test -tags interop,invariants -count 1 -timeout 40m ./test -run FranzGoSuite -long -v
	fuzz_every_target
fi

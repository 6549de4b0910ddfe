package datadir

// ImportMarker is a file that keeps a folder from being served while an import fills it.
const ImportMarker = "import-unfinished"

// StoppedCleanly reports whether a folder says that all its logs are whole and on disk. It takes no lock.
func StoppedCleanly(path string) bool {
	record, err := (&Dir{Path: path}).readRun()
	return err == nil && record.CleanStop
}

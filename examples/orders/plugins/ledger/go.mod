module plugins/ledger

go 1.24

require sandpost v0.0.0

// `sandpost build` keeps this copy of the SDK up to date.
replace sandpost => ../.sandpost/go

module conformance

go 1.24

require sandpost v0.0.0

replace sandpost => ../../../../guest-sdk/go

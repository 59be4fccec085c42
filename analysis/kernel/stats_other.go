//go:build !amd64 || purego

package kernel

// This build has no assembly, so nothing below vectorized is ever called.

func vectorized() bool { return false }

func packAVX2(*Packed, *int16, int, int)                       {}
func addSquaresAVX2(*[Tile]int64, *Packed, int)                {}
func addClassesAVX2(*CodeSums, *Packed, *uint16, *uint16, int) {}
func addPowersAVX2(*float64, *int16, *int, int, int)           {}
func centreAVX2(*Row, *CodeSums, *float64, int, *Row, *Row)    {}
func weighSquaresAVX2(*Row, *Row, *float64, int)               {}
func butterfliesAVX2(*float64, int)                            {}
func addScaledRowsAVX2(*Row, *Row, *float64, int)              {}
func rowPeaksAVX2(*float64, *Row, *Row, int)                   {}
func packValuesAVX2(*Row, *float64, int, int, *Row, *Row)      {}
func addValueClassesAVX2(*Row, *Row, *uint16, *uint16, int)    {}

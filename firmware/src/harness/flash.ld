/* An image that runs from flash. Its size is checked against the chip's after linking. */
MEMORY
{
    CODE : ORIGIN = 0x08000000, LENGTH = 16M
    DATA : ORIGIN = 0x20001800, LENGTH = 34K
}
INCLUDE harness/sections.ld

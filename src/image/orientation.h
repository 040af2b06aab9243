/* Which way is up, by EXIF's numbers from 1 to 8. The readers give 0 where they find none. */
#ifndef DUNLIN_IMAGE_ORIENTATION_H
#define DUNLIN_IMAGE_ORIENTATION_H

#include "base/span.h"
#include "image/pixels.h"

#define DN_EXIF_SIGNATURE ((dn_text_span){"Exif\0", 6})

/* `exif` may start with the signature. */
dunlin_status dn_exif_orientation(dn_text_span exif, unsigned *orientation, dunlin_error *error);
unsigned dn_xmp_orientation(dn_text_span xmp);

static inline bool dn_orientation_swaps_sides(unsigned orientation)
{
    return orientation >= 5;
}

/* Replaces the pixels. After a failure they are as they were. */
dunlin_status dn_turn_upright(dn_pixels *pixels, unsigned orientation, dunlin_error *error);

#endif

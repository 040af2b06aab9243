/* WebP through libwebp's reader of animations, which also takes still images, as in Pillow. */
#include "image/formats/format.h"
#include "image/orientation.h"

#include <webp/demux.h>

static WebPData data_of(dn_text_span file)
{
    return (WebPData){(const uint8_t *)file.data, file.length};
}

/* Empty if the file has none. */
static dn_text_span find_chunk(const WebPDemuxer *parts, const char *name)
{
    WebPChunkIterator found;
    dn_text_span chunk = {"", 0};
    if (WebPDemuxGetChunk(parts, name, 1, &found) && found.chunk.size)
        chunk = (dn_text_span){(const char *)found.chunk.bytes, found.chunk.size};
    WebPDemuxReleaseChunkIterator(&found);
    return chunk;
}

static dunlin_status read_header(dn_text_span file, dn_image_header *header, dunlin_error *error)
{
    WebPData data = data_of(file);
    WebPDemuxer *parts = WebPDemux(&data);
    if (!parts)
        return dn_fail_damaged(error, "WebP", "its chunks do not add up");
    header->width = WebPDemuxGetI(parts, WEBP_FF_CANVAS_WIDTH);
    header->height = WebPDemuxGetI(parts, WEBP_FF_CANVAS_HEIGHT);
    header->xmp_orientation = dn_xmp_orientation(find_chunk(parts, "XMP "));
    dunlin_status status =
        dn_exif_orientation(find_chunk(parts, "EXIF"), &header->exif_orientation, error);
    WebPDemuxDelete(parts);
    return status;
}

static dunlin_status decode(dn_text_span file, const dn_pixels *pixels, dunlin_error *error)
{
    WebPData data = data_of(file);
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK)
        return dn_fail_damaged(error, "WebP", "its header cannot be read");
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&data, NULL);
    if (!decoder)
        return dn_fail_memory(error);
    uint8_t *rgba = NULL;
    int time;
    bool has_frame = WebPAnimDecoderGetNext(decoder, &rgba, &time);
    size_t count = has_frame ? pixels->width * pixels->height : 0;
    if (features.has_alpha)
        dn_put_on_white(pixels->rgb, rgba, count);
    else
        for (size_t i = 0; i < count; i++)
            memcpy(pixels->rgb + i * DN_COLOURS, rgba + i * (DN_COLOURS + 1), DN_COLOURS);
    WebPAnimDecoderDelete(decoder);
    return has_frame ? DUNLIN_OK : dn_fail_damaged(error, "WebP", "its pixels cannot be read");
}

const dn_image_format dn_webp_format = {read_header, decode};

/* The part of PJRT's C interface that we call, as of its version 0.81. A plug-in gives a table of
 * functions, each of which takes one struct that starts with its own size. The comment above a
 * struct names those of OpenXLA's that it stands for; a test compares the two. */
#ifndef DUNLIN_EXECUTOR_PJRT_PLUGIN_C_API_H
#define DUNLIN_EXECUTOR_PJRT_PLUGIN_C_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Places in the table. */
typedef enum {
    DN_PJRT_ERROR_DESTROY = 0,
    DN_PJRT_ERROR_MESSAGE = 1,
    DN_PJRT_ERROR_GET_CODE = 2,
    DN_PJRT_PLUGIN_INITIALIZE = 3,
    DN_PJRT_EVENT_DESTROY = 5,
    DN_PJRT_EVENT_AWAIT = 8,
    DN_PJRT_CLIENT_CREATE = 10,
    DN_PJRT_CLIENT_DESTROY = 11,
    DN_PJRT_CLIENT_PLATFORM_NAME = 12,
    DN_PJRT_CLIENT_PLATFORM_VERSION = 14,
    DN_PJRT_CLIENT_ADDRESSABLE_DEVICES = 16,
    DN_PJRT_CLIENT_COMPILE = 20,
    DN_PJRT_CLIENT_BUFFER_FROM_HOST_BUFFER = 22,
    DN_PJRT_DEVICE_DESCRIPTION_ID = 23,
    DN_PJRT_DEVICE_DESCRIPTION_KIND = 26,
    DN_PJRT_DEVICE_GET_DESCRIPTION = 29,
    DN_PJRT_DEVICE_MEMORY_STATS = 34,
    DN_PJRT_EXECUTABLE_DESTROY = 40,
    DN_PJRT_EXECUTABLE_SERIALIZE = 49,
    DN_PJRT_LOADED_EXECUTABLE_DESTROY = 50,
    DN_PJRT_LOADED_EXECUTABLE_GET_EXECUTABLE = 51,
    DN_PJRT_LOADED_EXECUTABLE_EXECUTE = 55,
    DN_PJRT_EXECUTABLE_DESERIALIZE_AND_LOAD = 56,
    DN_PJRT_BUFFER_DESTROY = 58,
    DN_PJRT_BUFFER_TO_HOST_BUFFER = 70,
    DN_PJRT_BUFFER_READY_EVENT = 72,
    DN_PJRT_TOPOLOGY_DESCRIPTION_CREATE = 82,
    DN_PJRT_TOPOLOGY_DESCRIPTION_DESTROY = 83,
    DN_PJRT_COMPILE = 89,
    DN_PJRT_EXECUTABLE_GET_COMPILED_MEMORY_STATS = 96,
    DN_PJRT_ENTRIES
} dn_pjrt_entry;

enum {
    DN_PJRT_PRED = 1,
    DN_PJRT_S8 = 2,
    DN_PJRT_S32 = 4,
    DN_PJRT_U8 = 6,
    DN_PJRT_U16 = 7,
    DN_PJRT_U32 = 8,
    DN_PJRT_U64 = 9,
    DN_PJRT_F16 = 10,
    DN_PJRT_F32 = 11,
    DN_PJRT_BF16 = 13,
    DN_PJRT_F8E4M3FN = 17,
    DN_PJRT_S4 = 21
};
enum { DN_PJRT_RESOURCE_EXHAUSTED = 8 };
enum { DN_PJRT_STRING = 0, DN_PJRT_INT64 = 1, DN_PJRT_INT64_LIST = 2, DN_PJRT_FLOAT, DN_PJRT_BOOL };
enum { DN_PJRT_IMMUTABLE_ONLY_DURING_CALL = 0, DN_PJRT_MUTABLE_ZERO_COPY = 3 };

typedef struct dn_pjrt_buffer dn_pjrt_buffer;
typedef struct dn_pjrt_event dn_pjrt_event;

typedef struct {
    size_t struct_size;
    void *extension_start;
} dn_pjrt_head;

/* Returns an error or NULL. The first two of the table return nothing. */
typedef void *dn_pjrt_function(void *arguments);

typedef struct {
    dn_pjrt_head head, version_head;
    int major_version, minor_version;
    dn_pjrt_function *functions[DN_PJRT_ENTRIES];
} dn_pjrt_api;

/* Error_Destroy_Args Event_Destroy_Args Event_Await_Args Client_Destroy_Args Buffer_Destroy_Args
 * Executable_Destroy_Args LoadedExecutable_Destroy_Args TopologyDescription_Destroy_Args */
typedef struct {
    dn_pjrt_head head;
    void *object;
} dn_pjrt_object_args;

/* Error_Message_Args Client_PlatformName_Args Client_PlatformVersion_Args
 * DeviceDescription_Kind_Args Client_AddressableDevices_Args */
typedef struct {
    dn_pjrt_head head;
    void *object;
    const void *items;
    size_t count;
} dn_pjrt_list_args;

/* Device_GetDescription_Args LoadedExecutable_GetExecutable_Args Buffer_ReadyEvent_Args */
typedef struct {
    dn_pjrt_head head;
    void *object;
    void *part;
} dn_pjrt_part_args;

/* Error_GetCode_Args DeviceDescription_Id_Args */
typedef struct {
    dn_pjrt_head head;
    void *object;
    int number;
} dn_pjrt_number_args;

/* NamedValue */
typedef struct {
    dn_pjrt_head head;
    const char *name;
    size_t name_size;
    int type;
    union {
        const char *string_value;
        int64_t int64_value;
        const int64_t *int64_array_value;
        float float_value;
        bool bool_value;
    };
    size_t value_size;
} dn_pjrt_named_value;

/* Client_Create_Args */
typedef struct {
    dn_pjrt_head head;
    const dn_pjrt_named_value *create_options;
    size_t num_options;
    void *kv_get_callback, *kv_get_user_arg, *kv_put_callback, *kv_put_user_arg;
    void *client;
    void *kv_try_get_callback, *kv_try_get_user_arg;
} dn_pjrt_client_args;

/* TopologyDescription_Create_Args */
typedef struct {
    dn_pjrt_head head;
    const char *topology_name;
    size_t topology_name_size;
    const dn_pjrt_named_value *create_options;
    size_t num_options;
    void *topology;
} dn_pjrt_topology_args;

/* Device_MemoryStats_Args */
typedef struct {
    dn_pjrt_head head;
    void *device;
    int64_t bytes_in_use;
    int64_t unread_before[6];
    int64_t bytes_limit;
    bool bytes_limit_is_set;
    int64_t unread_after[12];
} dn_pjrt_memory_args;

/* Program */
typedef struct {
    dn_pjrt_head head;
    const char *code;
    size_t code_size;
    const char *format;
    size_t format_size;
} dn_pjrt_source;

/* Client_Compile_Args */
typedef struct {
    dn_pjrt_head head;
    void *client;
    const dn_pjrt_source *program;
    const char *compile_options;
    size_t compile_options_size;
    void *executable;
} dn_pjrt_compile_args;

/* Compile_Args */
typedef struct {
    dn_pjrt_head head;
    const void *topology;
    const dn_pjrt_source *program;
    const char *compile_options;
    size_t compile_options_size;
    void *client;
    void *executable;
} dn_pjrt_cross_compile_args;

/* Executable_GetCompiledMemoryStats_Args */
typedef struct {
    dn_pjrt_head head;
    void *executable;
    int64_t unread_before[4];
    int64_t temp_size_in_bytes;
    int64_t unread_after[6];
} dn_pjrt_scratch_args;

/* Executable_Serialize_Args */
typedef struct {
    dn_pjrt_head head;
    const void *executable;
    const char *serialized_bytes;
    size_t serialized_bytes_size;
    void *serialized_executable;
    void (*serialized_executable_deleter)(void *);
} dn_pjrt_serialize_args;

/* Executable_DeserializeAndLoad_Args */
typedef struct {
    dn_pjrt_head head;
    void *client;
    const char *serialized_executable;
    size_t serialized_executable_size;
    void *loaded_executable;
    const char *overridden_serialized_compile_options;
    size_t overridden_serialized_compile_options_size;
} dn_pjrt_deserialize_args;

/* ExecuteOptions */
typedef struct {
    dn_pjrt_head head;
    void *unused[12];
} dn_pjrt_execute_options;

/* LoadedExecutable_Execute_Args */
typedef struct {
    dn_pjrt_head head;
    void *executable;
    dn_pjrt_execute_options *options;
    dn_pjrt_buffer **const *argument_lists;
    size_t num_devices, num_args;
    dn_pjrt_buffer **const *output_lists;
    dn_pjrt_event **device_complete_events;
    void *execute_device;
} dn_pjrt_execute_args;

/* Client_BufferFromHostBuffer_Args */
typedef struct {
    dn_pjrt_head head;
    void *client;
    const void *data;
    int type;
    const int64_t *dims;
    size_t num_dims;
    const int64_t *byte_strides;
    size_t num_byte_strides;
    int host_buffer_semantics;
    void *device, *memory, *device_layout;
    dn_pjrt_event *done_with_host_buffer;
    dn_pjrt_buffer *buffer;
} dn_pjrt_upload_args;

/* Buffer_MemoryLayout_Tiled */
typedef struct {
    dn_pjrt_head head;
    const int64_t *minor_to_major;
    size_t minor_to_major_size;
    const void *tile_dims, *tile_dim_sizes;
    size_t num_tiles;
} dn_pjrt_tiled_layout;

/* Buffer_MemoryLayout */
typedef struct {
    dn_pjrt_head head;
    dn_pjrt_tiled_layout tiled;
    int type;
} dn_pjrt_layout;

/* Buffer_ToHostBuffer_Args */
typedef struct {
    dn_pjrt_head head;
    dn_pjrt_buffer *src;
    dn_pjrt_layout *host_layout;
    void *dst;
    size_t dst_size;
    dn_pjrt_event *event;
} dn_pjrt_download_args;

#endif

//! The part of CUPTI's profiling interfaces that we use. A test checks every struct against NVIDIA's headers.

use std::ffi::c_char;
use std::mem::offset_of;

use crate::sys::{Handle, Status, constants};
use gputrace_cuda_driver::function_table;

constants! {
    ERROR_OUT_OF_MEMORY = 8, "CUPTI_ERROR_OUT_OF_MEMORY";
    ERROR_NOT_INITIALIZED = 15, "CUPTI_ERROR_NOT_INITIALIZED";
    ERROR_HARDWARE_BUSY = 26, "CUPTI_ERROR_HARDWARE_BUSY";
    ERROR_NOT_SUPPORTED = 27, "CUPTI_ERROR_NOT_SUPPORTED";
    ERROR_VIRTUAL_GPU = 33, "CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED";
    ERROR_PRIVILEGES = 35, "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES";
    ERROR_VIRTUAL_GPU_PRIVILEGES = 40, "CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES";
    ERROR_CONFIDENTIAL = 41, "CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED";
    ERROR_WSL = 45, "CUPTI_ERROR_WSL_DEVICE_NOT_SUPPORTED";

    MODULE_UNLOADING = 7, "CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING";
    CAPTURE_OF_ANOTHER_THREAD = 908, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD";

    FOR_KERNELS = 0, "CUPTI_PROFILER_TYPE_RANGE_PROFILER";
    FOR_SAMPLING = 1, "CUPTI_PROFILER_TYPE_PM_SAMPLING";
    COUNTER = 0, "CUPTI_METRIC_TYPE_COUNTER";
    RATIO = 1, "CUPTI_METRIC_TYPE_RATIO";
    THROUGHPUT = 2, "CUPTI_METRIC_TYPE_THROUGHPUT";
    AUTO_RANGE = 1, "CUPTI_AutoRange";
    KERNEL_REPLAY = 2, "CUPTI_KernelReplay";

    TRIGGER_CYCLES = 0, "CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL";
    TRIGGER_TIME = 1, "CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL";
    END_OF_RECORDS = 2, "CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS";

    PC_PERIOD = 1, "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD";
    PC_REASONS = 2, "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON";
    PC_SCRATCH_BYTES = 3, "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SCRATCH_BUFFER_SIZE";
    PC_HARDWARE_BYTES = 4, "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE";
    PC_MODE = 5, "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE";
    PC_START_AND_STOP = 6, "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL";
    PC_BUFFER = 8, "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER";
    PC_CONTINUOUS = 1, "CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS";
    REASON_NAME_BYTES = 128, "CUPTI_STALL_REASON_STRING_SIZE";
}

/// The C struct's name, what `Default` puts in its `size`, and each field's name, offset and size.
#[cfg(test)]
pub type Layout = (&'static str, usize, &'static [(&'static str, usize, usize)]);

/// Declares structs that begin with their size, which is where their last field ends and not their `sizeof`.
macro_rules! sized_structs {
    ($list:ident: $($name:ident = $c_name:literal { $($field:ident: $type:ty = $c_field:literal),+ })+) => {
        $(
            #[repr(C)]
            pub struct $name {
                pub size: usize,
                $(pub $field: $type,)+
            }

            impl $name {
                const SIZE: usize = *[$(offset_of!($name, $field) + size_of::<$type>()),+].last().unwrap();
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: it holds only numbers and raw pointers.
                    Self { size: Self::SIZE, ..unsafe { std::mem::zeroed() } }
                }
            }
        )+

        #[cfg(test)]
        pub const $list: &[Layout] =
            &[$(($c_name, $name::SIZE, &[$(($c_field, offset_of!($name, $field), size_of::<$type>())),+])),+];
    };
}

/// Most go on with a pointer that is CUPTI's own.
macro_rules! params {
    ($($name:ident = $c_name:literal { $($field:ident: $type:ty = $c_field:literal),* })+) => {
        sized_structs!(PARAMS: $($name = $c_name { private: Handle = "pPriv" $(, $field: $type = $c_field)* })+);
    };
}

type Name = *const c_char;
type Names = *const Name;

params! {
    Initialize = "CUpti_Profiler_Initialize_Params" {}
    ChipName = "CUpti_Device_GetChipName_Params" { device: usize = "deviceIndex", name: Name = "pChipName" }
    Availability = "CUpti_Profiler_GetCounterAvailability_Params" {
        context: Handle = "ctx", len: usize = "counterAvailabilityImageSize",
        image: *mut u8 = "pCounterAvailabilityImage"
    }

    HostOpen = "CUpti_Profiler_Host_Initialize_Params" {
        purpose: u32 = "profilerType", chip: Name = "pChipName",
        availability: *const u8 = "pCounterAvailabilityImage", host: Handle = "pHostObject"
    }
    HostClose = "CUpti_Profiler_Host_Deinitialize_Params" { host: Handle = "pHostObject" }
    Chips = "CUpti_Profiler_Host_GetSupportedChips_Params" { count: usize = "numChips", names: Names = "ppChipNames" }
    BaseMetrics = "CUpti_Profiler_Host_GetBaseMetrics_Params" {
        host: Handle = "pHostObject", kind: u32 = "metricType", names: Names = "ppMetricNames",
        count: usize = "numMetrics"
    }
    Suffixes = "CUpti_Profiler_Host_GetSubMetrics_Params" {
        host: Handle = "pHostObject", kind: u32 = "metricType", name: Name = "pMetricName",
        count: usize = "numOfSubmetrics", names: Names = "ppSubMetrics"
    }
    Properties = "CUpti_Profiler_Host_GetMetricProperties_Params" {
        host: Handle = "pHostObject", name: Name = "pMetricName", description: Name = "pDescription",
        hardware: Name = "pHwUnit", unit: Name = "pDimUnit", kind: u32 = "metricType"
    }
    AddMetrics = "CUpti_Profiler_Host_ConfigAddMetrics_Params" {
        host: Handle = "pHostObject", names: Names = "ppMetricNames", count: usize = "numMetrics"
    }
    ConfigSize = "CUpti_Profiler_Host_GetConfigImageSize_Params" {
        host: Handle = "pHostObject", len: usize = "configImageSize"
    }
    ConfigImage = "CUpti_Profiler_Host_GetConfigImage_Params" {
        host: Handle = "pHostObject", len: usize = "configImageSize", image: *mut u8 = "pConfigImage"
    }
    Passes = "CUpti_Profiler_Host_GetNumOfPasses_Params" {
        len: usize = "configImageSize", image: *mut u8 = "pConfigImage", passes: usize = "numOfPasses"
    }
    Evaluate = "CUpti_Profiler_Host_EvaluateToGpuValues_Params" {
        host: Handle = "pHostObject", data: *const u8 = "pCounterDataImage", len: usize = "counterDataImageSize",
        index: usize = "rangeIndex", names: Names = "ppMetricNames", count: usize = "numMetrics",
        values: *mut f64 = "pMetricValues"
    }

    RangeEnable = "CUpti_RangeProfiler_Enable_Params" {
        context: Handle = "ctx", object: Handle = "pRangeProfilerObject"
    }
    RangeDisable = "CUpti_RangeProfiler_Disable_Params" { object: Handle = "pRangeProfilerObject" }
    RangeDataSize = "CUpti_RangeProfiler_GetCounterDataSize_Params" {
        object: Handle = "pRangeProfilerObject", names: Names = "pMetricNames", count: usize = "numMetrics",
        ranges: usize = "maxNumOfRanges", nodes: u32 = "maxNumRangeTreeNodes", len: usize = "counterDataSize"
    }
    RangeClear = "CUpti_RangeProfiler_CounterDataImage_Initialize_Params" {
        object: Handle = "pRangeProfilerObject", len: usize = "counterDataSize", data: *mut u8 = "pCounterData"
    }
    RangeConfig = "CUpti_RangeProfiler_SetConfig_Params" {
        object: Handle = "pRangeProfilerObject", config_len: usize = "configSize", config: *const u8 = "pConfig",
        len: usize = "counterDataImageSize", data: *mut u8 = "pCounterDataImage", range: u32 = "range",
        replay: u32 = "replayMode", ranges: usize = "maxRangesPerPass", levels: u16 = "numNestingLevels",
        first_level: u16 = "minNestingLevel", pass: usize = "passIndex", target_level: u16 = "targetNestingLevel"
    }
    RangeStart = "CUpti_RangeProfiler_Start_Params" { object: Handle = "pRangeProfilerObject" }
    RangeStop = "CUpti_RangeProfiler_Stop_Params" {
        object: Handle = "pRangeProfilerObject", pass: usize = "passIndex", level: usize = "targetNestingLevel",
        all_passes: u8 = "isAllPassSubmitted"
    }
    RangeDecode = "CUpti_RangeProfiler_DecodeData_Params" {
        object: Handle = "pRangeProfilerObject", dropped: usize = "numOfRangeDropped"
    }
    RangeCount = "CUpti_RangeProfiler_GetCounterDataInfo_Params" {
        data: *const u8 = "pCounterDataImage", len: usize = "counterDataImageSize", ranges: usize = "numTotalRanges"
    }

    PmAvailability = "CUpti_PmSampling_GetCounterAvailability_Params" {
        device: usize = "deviceIndex", len: usize = "counterAvailabilityImageSize",
        image: *mut u8 = "pCounterAvailabilityImage"
    }
    PmEnable = "CUpti_PmSampling_Enable_Params" { device: usize = "deviceIndex", object: Handle = "pPmSamplingObject" }
    PmDisable = "CUpti_PmSampling_Disable_Params" { object: Handle = "pPmSamplingObject" }
    PmConfig = "CUpti_PmSampling_SetConfig_Params" {
        object: Handle = "pPmSamplingObject", config_len: usize = "configSize", config: *const u8 = "pConfig",
        buffer_bytes: usize = "hardwareBufferSize", interval: u64 = "samplingInterval", trigger: u32 = "triggerMode",
        keep_latest: u32 = "hwBufferAppendMode"
    }
    PmDataSize = "CUpti_PmSampling_GetCounterDataSize_Params" {
        object: Handle = "pPmSamplingObject", names: Names = "pMetricNames", count: usize = "numMetrics",
        samples: u32 = "maxSamples", len: usize = "counterDataSize"
    }
    PmClear = "CUpti_PmSampling_CounterDataImage_Initialize_Params" {
        object: Handle = "pPmSamplingObject", len: usize = "counterDataSize", data: *mut u8 = "pCounterData"
    }
    PmStart = "CUpti_PmSampling_Start_Params" { object: Handle = "pPmSamplingObject" }
    PmStop = "CUpti_PmSampling_Stop_Params" { object: Handle = "pPmSamplingObject" }
    PmDecode = "CUpti_PmSampling_DecodeData_Params" {
        object: Handle = "pPmSamplingObject", data: *mut u8 = "pCounterDataImage", len: usize = "counterDataImageSize",
        stop_reason: u32 = "decodeStopReason", overflow: u8 = "overflow"
    }
    PmCount = "CUpti_PmSampling_GetCounterDataInfo_Params" {
        data: *const u8 = "pCounterDataImage", len: usize = "counterDataImageSize", total: usize = "numTotalSamples",
        populated: usize = "numPopulatedSamples", completed: usize = "numCompletedSamples"
    }
    PmTimes = "CUpti_PmSampling_CounterData_GetSampleInfo_Params" {
        object: Handle = "pPmSamplingObject", data: *const u8 = "pCounterDataImage",
        len: usize = "counterDataImageSize",
        index: usize = "sampleIndex", start: u64 = "startTimestamp", end: u64 = "endTimestamp"
    }

    PcEnable = "CUpti_PCSamplingEnableParams" { context: Handle = "ctx" }
    PcDisable = "CUpti_PCSamplingDisableParams" { context: Handle = "ctx" }
    PcStart = "CUpti_PCSamplingStartParams" { context: Handle = "ctx" }
    PcStop = "CUpti_PCSamplingStopParams" { context: Handle = "ctx" }
    PcReasonCount = "CUpti_PCSamplingGetNumStallReasonsParams" {
        context: Handle = "ctx", count: *mut usize = "numStallReasons"
    }
    PcReasons = "CUpti_PCSamplingGetStallReasonsParams" {
        context: Handle = "ctx", count: usize = "numStallReasons", indices: *mut u32 = "stallReasonIndex",
        names: *mut *mut c_char = "stallReasons"
    }
    PcConfig = "CUpti_PCSamplingConfigurationInfoParams" {
        context: Handle = "ctx", count: usize = "numAttributes",
        attributes: *mut PcAttribute = "pPCSamplingConfigurationInfo"
    }
    PcRead = "CUpti_PCSamplingGetDataParams" { context: Handle = "ctx", data: *mut PcData = "pcSamplingData" }
}

sized_structs! { OTHERS:
    CubinCrc = "CUpti_GetCubinCrcParams" { len: usize = "cubinSize", cubin: *const u8 = "cubin", crc: u64 = "cubinCrc" }
    SourceLine = "CUpti_GetSassToSourceCorrelationParams" {
        cubin: *const u8 = "cubin", function: Name = "functionName", len: usize = "cubinSize", line: u32 = "lineNumber",
        offset: u64 = "pcOffset", file: *mut c_char = "fileName", folder: *mut c_char = "dirName"
    }
    PcData = "CUpti_PCSamplingData" {
        capacity: usize = "collectNumPcs", samples: u64 = "totalSamples", dropped: u64 = "droppedSamples",
        count: usize = "totalNumPcs", remaining: usize = "remainingNumPcs", range: u64 = "rangeId",
        records: *mut PcRecord = "pPcData", foreign: u64 = "nonUsrKernelsTotalSamples",
        overflow: u8 = "hardwareBufferFull"
    }
    PcRecord = "CUpti_PCSamplingPCData" {
        crc: u64 = "cubinCrc", offset: u64 = "pcOffset", function_index: u32 = "functionIndex", padding: u32 = "pad",
        function: Name = "functionName", count: usize = "stallReasonCount", stalls: *mut PcStall = "stallReason",
        correlation: u32 = "correlationId"
    }
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct PcStall {
    pub reason: u32,
    pub samples: u32,
}

/// `value` is a union, whose 32-bit members are the low half of its first word on every machine that CUDA runs on.
#[repr(C)]
pub struct PcAttribute {
    pub kind: u32,
    pub status: Status,
    pub value: [u64; 3],
}

function_table! {
    Functions {
        range_enable = "cuptiRangeProfilerEnable"(*mut RangeEnable);
        range_disable = "cuptiRangeProfilerDisable"(*mut RangeDisable);
        range_data_size = "cuptiRangeProfilerGetCounterDataSize"(*mut RangeDataSize);
        range_clear = "cuptiRangeProfilerCounterDataImageInitialize"(*mut RangeClear);
        range_config = "cuptiRangeProfilerSetConfig"(*mut RangeConfig);
        range_start = "cuptiRangeProfilerStart"(*mut RangeStart);
        range_stop = "cuptiRangeProfilerStop"(*mut RangeStop);
        range_decode = "cuptiRangeProfilerDecodeData"(*mut RangeDecode);
        range_count = "cuptiRangeProfilerGetCounterDataInfo"(*mut RangeCount);
        initialize = "cuptiProfilerInitialize"(*mut Initialize);
        chip_name = "cuptiDeviceGetChipName"(*mut ChipName);
        availability = "cuptiProfilerGetCounterAvailability"(*mut Availability);
        host_open = "cuptiProfilerHostInitialize"(*mut HostOpen);
        host_close = "cuptiProfilerHostDeinitialize"(*mut HostClose);
        chips = "cuptiProfilerHostGetSupportedChips"(*mut Chips);
        base_metrics = "cuptiProfilerHostGetBaseMetrics"(*mut BaseMetrics);
        suffixes = "cuptiProfilerHostGetSubMetrics"(*mut Suffixes);
        properties = "cuptiProfilerHostGetMetricProperties"(*mut Properties);
        add_metrics = "cuptiProfilerHostConfigAddMetrics"(*mut AddMetrics);
        config_size = "cuptiProfilerHostGetConfigImageSize"(*mut ConfigSize);
        config_image = "cuptiProfilerHostGetConfigImage"(*mut ConfigImage);
        passes = "cuptiProfilerHostGetNumOfPasses"(*mut Passes);
        evaluate = "cuptiProfilerHostEvaluateToGpuValues"(*mut Evaluate);
        pm_availability = "cuptiPmSamplingGetCounterAvailability"(*mut PmAvailability);
        pm_enable = "cuptiPmSamplingEnable"(*mut PmEnable);
        pm_disable = "cuptiPmSamplingDisable"(*mut PmDisable);
        pm_config = "cuptiPmSamplingSetConfig"(*mut PmConfig);
        pm_data_size = "cuptiPmSamplingGetCounterDataSize"(*mut PmDataSize);
        pm_clear = "cuptiPmSamplingCounterDataImageInitialize"(*mut PmClear);
        pm_start = "cuptiPmSamplingStart"(*mut PmStart);
        pm_stop = "cuptiPmSamplingStop"(*mut PmStop);
        pm_decode = "cuptiPmSamplingDecodeData"(*mut PmDecode);
        pm_count = "cuptiPmSamplingGetCounterDataInfo"(*mut PmCount);
        pm_times = "cuptiPmSamplingCounterDataGetSampleInfo"(*mut PmTimes);
        pc_enable = "cuptiPCSamplingEnable"(*mut PcEnable);
        pc_disable = "cuptiPCSamplingDisable"(*mut PcDisable);
        pc_start = "cuptiPCSamplingStart"(*mut PcStart);
        pc_stop = "cuptiPCSamplingStop"(*mut PcStop);
        pc_reason_count = "cuptiPCSamplingGetNumStallReasons"(*mut PcReasonCount);
        pc_reasons = "cuptiPCSamplingGetStallReasons"(*mut PcReasons);
        pc_config = "cuptiPCSamplingSetConfigurationAttribute"(*mut PcConfig);
        pc_read = "cuptiPCSamplingGetData"(*mut PcRead);
        cubin_crc = "cuptiGetCubinCrc"(*mut CubinCrc);
        source_line = "cuptiGetSassToSourceCorrelation"(*mut SourceLine);
    }
}

impl Functions {
    pub fn of(library: libloading::os::unix::Library) -> Result<Self, &'static str> {
        Self::resolve(library)
    }
}

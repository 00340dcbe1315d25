// The stand-in's PM sampling.
#pragma once
#include <cupti_pmsampling.h>

struct CUpti_PmSampling_Object {
  const uint8_t* config;
  size_t config_size;
  uint64_t interval_ns, read_until, stopped_at, started_at, meagre_reads;
};

// The start and the end of each kernel.
static std::vector<std::pair<uint64_t, uint64_t>> busy;

API(cuptiPmSamplingGetCounterAvailability, CUpti_PmSampling_GetCounterAvailability_Params) {
  return availability(p->counterAvailabilityImageSize, p->pCounterAvailabilityImage);
}

API(cuptiPmSamplingEnable, CUpti_PmSampling_Enable_Params) {
  REQUIRE(is_initialized);
  return hold(), p->pPmSamplingObject = new CUpti_PmSampling_Object{}, CUPTI_SUCCESS;
}

API(cuptiPmSamplingDisable, CUpti_PmSampling_Disable_Params) {
  auto& sampler = *p->pPmSamplingObject;
  REQUIRE((sampler.stopped_at || !sampler.read_until) && is_config(sampler.config, sampler.config_size));
  return let_go(), delete &sampler, CUPTI_SUCCESS;
}

API(cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig_Params) {
  REQUIRE(passes_of(p->configSize) == 1 && p->hardwareBufferSize && p->samplingInterval);
  REQUIRE((p->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL) == !getenv("STANDIN_CHIP"));
  return *p->pPmSamplingObject = {p->pConfig, p->configSize, p->samplingInterval}, CUPTI_SUCCESS;
}

API(cuptiPmSamplingGetCounterDataSize, CUpti_PmSampling_GetCounterDataSize_Params) {
  return p->counterDataSize = image_size(p->maxSamples), CUPTI_SUCCESS;
}

API(cuptiPmSamplingCounterDataImageInitialize, CUpti_PmSampling_CounterDataImage_Initialize_Params) {
  return clear(p->pCounterData, p->counterDataSize);
}

API(cuptiPmSamplingStart, CUpti_PmSampling_Start_Params) {
  REQUIRE(p->pPmSamplingObject->config && !p->pPmSamplingObject->read_until);
  return p->pPmSamplingObject->started_at = p->pPmSamplingObject->read_until = now(), CUPTI_SUCCESS;
}

API(cuptiPmSamplingStop, CUpti_PmSampling_Stop_Params) {
  REQUIRE(p->pPmSamplingObject->read_until && !p->pPmSamplingObject->stopped_at);
  return p->pPmSamplingObject->stopped_at = now(), CUPTI_SUCCESS;
}

API(cuptiPmSamplingDecodeData, CUpti_PmSampling_DecodeData_Params) {
  auto& sampler = *p->pPmSamplingObject;
  auto& readings = *reinterpret_cast<Readings*>(p->pCounterDataImage);
  uint64_t &at = sampler.read_until, until = sampler.stopped_at ?: now();
  for (; readings.count < readings.room && at + sampler.interval_ns <= until; at += sampler.interval_ns) {
    Reading& sample = readings.all[readings.count++] = {at, at + sampler.interval_ns};
    for (auto [start, end] : busy)
      if (start < sample.end && end > at) sample.busy_ns += std::min(end, sample.end) - std::max(start, at);
  }
  // As with the real one, a read outlasts some samples. A reader that chases those never rests.
  usleep(2000);
  sampler.meagre_reads += readings.count < readings.room / 4;
  REQUIRE(sampler.meagre_reads <= 10 + (now() - sampler.started_at) / 50'000'000);
  p->decodeStopReason = readings.count == readings.room ? CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL
                        : sampler.stopped_at            ? CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS
                                                        : CUPTI_PM_SAMPLING_DECODE_STOP_REASON_OTHER;
  return CUPTI_SUCCESS;
}

API(cuptiPmSamplingGetCounterDataInfo, CUpti_PmSampling_GetCounterDataInfo_Params) {
  return p->numCompletedSamples = reinterpret_cast<const Readings*>(p->pCounterDataImage)->count, CUPTI_SUCCESS;
}

API(cuptiPmSamplingCounterDataGetSampleInfo, CUpti_PmSampling_CounterData_GetSampleInfo_Params) {
  const Reading& sample = reinterpret_cast<const Readings*>(p->pCounterDataImage)->all[p->sampleIndex];
  static std::atomic<long> unstamped = setting("STANDIN_UNSTAMPED");
  return p->startTimestamp = unstamped-- > 0 ? 0 : sample.start, p->endTimestamp = sample.end, CUPTI_SUCCESS;
}

// Compiles only if this PyTorch's headers agree with src/torch: with the OUR_ macros of layout.rs, and sys.rs's structs.
#include <ATen/record_function.h>

#define SAME(ours, theirs) static_assert((ours) == static_cast<long>(theirs), #theirs)
#define AT(ours, type, field, bytes) \
  SAME(ours, offsetof(type, field)); \
  SAME(bytes, sizeof(type::field))

using namespace at;
using Tag = c10::IValue::Tag;
using Sizes = c10::impl::SizesAndStrides;
using Pairs = StepCallbacks::StartEndPairs;

SAME(OUR_SCOPE_OPERATOR, RecordScope::FUNCTION);
SAME(OUR_SCOPE_BACKWARD, RecordScope::BACKWARD_FUNCTION);
SAME(OUR_SCOPE_USER, RecordScope::USER_SCOPE);
SAME(1, sizeof(RecordScope));

static_assert(std::is_trivially_copyable_v<RecordFunctionCallback>);
SAME(40, sizeof(RecordFunctionCallback));
AT(0, RecordFunctionCallback, start_, 8);
AT(8, RecordFunctionCallback, end_, 8);
AT(16, RecordFunctionCallback, sampling_prob_, 8);
AT(24, RecordFunctionCallback, scopes_, OUR_SCOPE_COUNT);
AT(34, RecordFunctionCallback, needs_inputs_, 1);
static_assert(std::is_same_v<RecordFunctionCallback::StartCallback,
                             std::unique_ptr<ObserverContext> (*)(const RecordFunction&)>);
static_assert(std::is_same_v<RecordFunctionCallback::EndCallback, void (*)(const RecordFunction&, ObserverContext*)>);
static_assert(std::has_virtual_destructor_v<ObserverContext> && sizeof(ObserverContext) == 8);

SAME(96, sizeof(StepCallbacks));
AT(0, StepCallbacks, callbacks_, 80);
AT(0, Pairs, BeginX, 8);
AT(8, Pairs, Size, 4);
AT(12, Pairs, Capacity, 4);
AT(0, StepCallbacks::StartEndPair, start_, 8);
AT(8, StepCallbacks::StartEndPair, end_, 8);

AT(OUR_SEQUENCE_NUMBER, RecordFunction, sequence_nr_, 8);
AT(OUR_INPUTS, RecordFunction, inputs_, 16);
AT(OUR_FORWARD_THREAD, RecordFunction, fwd_thread_id_, 8);
AT(0, c10::ArrayRef<const IValue>, Data, 8);

SAME(16, sizeof(IValue));
AT(8, IValue, tag, 4);
SAME(OUR_TAG_TENSOR, Tag::Tensor);
SAME(OUR_TAG_DOUBLE, Tag::Double);
SAME(OUR_TAG_INT, Tag::Int);
SAME(OUR_TAG_BOOL, Tag::Bool);
SAME(OUR_TAG_LIST, Tag::GenericList);
AT(OUR_LIST_ELEMENTS, c10::detail::ListImpl, list, 24);

AT(OUR_DIMENSIONS, TensorImpl, sizes_and_strides_, 88);
AT(0, Sizes, size_, 8);
AT(8, Sizes, inlineStorage_, 16 * OUR_INLINE_DIMENSIONS);
AT(8, Sizes, outOfLineStorage_, 8);
AT(OUR_DTYPE, TensorImpl, data_type_, 2);
SAME(15, ScalarType::BFloat16);
SAME(26, ScalarType::Float8_e4m3fnuz);
SAME(29, ScalarType::UInt64);
#if MINOR >= 8
SAME(44, ScalarType::Float8_e8m0fnu);
SAME(45, ScalarType::Float4_e2m1fn_x2);
#endif

static_assert(std::is_trivially_copyable_v<Device>);
AT(0, Device, type_, 1);
AT(1, Device, index_, 1);
SAME(1, DeviceType::CUDA);
SAME(6, DeviceType::HIP);

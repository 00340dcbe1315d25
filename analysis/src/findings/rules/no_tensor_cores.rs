//! Matrix products and convolutions on the ordinary arithmetic units. Only the kernels' names tell.

use crate::findings::finding::{Finding, FindingKind};
use crate::findings::phrases;
use crate::findings::replay::{Job, Model, Run};

/// TF32 against fp32 on an H100, for products of a few milliseconds.
const SPEED_UP: u64 = 4;
/// So much of a kernel's time is not arithmetic.
const FIXED_NS: u64 = 5_000;

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let gain = job.gain(|model, cuts| {
        for run in products(model) {
            cuts.shorten(run.edge, run.op.duration_ns().saturating_sub(FIXED_NS) / SPEED_UP * (SPEED_UP - 1));
        }
    })?;
    let (model, runs) = job.with_most(products, |runs| phrases::total_ns(runs))?;
    let chief = phrases::chief(model, &runs)?;
    let text = format!(
        "Matrix products run in fp32 without tensor cores, for {}. The largest is {}{}.",
        phrases::time(model, phrases::total_ns(&runs)),
        phrases::name(model, model.site(chief).name),
        phrases::caller(model, chief),
    );
    let how = if model.name(chief).starts_with("Cijk_") {
        "Compute in bf16 or fp16, as torch.autocast does."
    } else {
        "Allow TF32, with torch.set_float32_matmul_precision(\"high\"), or compute in bf16."
    };
    Some(Finding {
        remedy: format!("{how} The gain assumes products {SPEED_UP} times as fast."),
        line: phrases::line(model, chief),
        gain_ns: gain.ns,
        ..Finding::new(FindingKind::NoTensorCores, model.process, (chief.op.start, chief.op.end), text)
    })
}

fn products<'a>(model: &'a Model<'_>) -> Vec<&'a Run> {
    let timeline = &model.process.timeline;
    let is_slow = Vec::from_iter(timeline.sites.iter().map(|site| lacks_tensor_cores(timeline.names.text(site.name))));
    model.runs.iter().filter(|run| is_slow[run.op.site as usize]).collect()
}

/// Products with a vector are left out, because memory limits them, and so are GPUs that have no tensor cores.
pub fn lacks_tensor_cores(kernel: &str) -> bool {
    const WITHOUT: [&str; 4] = ["sgemm", "_scudnn", "gemm_f32f32_f32f32_f32", "_ffma"];
    const NOT_MEANT: [&str; 7] = ["tensorop", "_tensor", "tf32", "wmma", "maxwell_", "f64", "cf32"];
    // Tensile names the matrix instruction, if it uses one.
    if kernel.starts_with("Cijk_") {
        return ["_S_", "_SB_"].iter().any(|fp32| kernel.contains(fp32)) && !kernel.contains("_MI");
    }
    WITHOUT.iter().any(|word| kernel.contains(word)) && !NOT_MEANT.iter().any(|word| kernel.contains(word))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_libraries_names_say_which_units_they_use() {
        let without = "ampere_sgemm_128x64_tn cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nt_align1> \
            sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma_aligna4 \
            volta_scudnn_128x64_relu_interior_nn_v1 Cijk_Ailk_Bljk_SB_MT128x64x8_SN_K1";
        let with = "sm90_xmma_gemm_f32f32_tf32f32_f32_nt_n_tilesize128x256x32 nvjet_tst_64x64_64x16_2x1_v_bz_TNT \
            cutlass::Kernel<cutlass_80_tensorop_s1688gemm_128x64_32x6_nt_align4> gemv2T_kernel_val<int,float> \
            maxwell_sgemm_128x64_nn Cijk_Alik_Bljk_SB_Bias_AS_SAV_UserArgs_MT64x16x32_MI16x16x1_SN";
        for (names, expected) in [(without, true), (with, false)] {
            for name in names.split_whitespace() {
                assert_eq!(super::lacks_tensor_cores(name), expected, "{name}");
            }
        }
    }
}

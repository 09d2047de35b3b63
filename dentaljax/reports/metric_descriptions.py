"""One-line descriptions of the metrics in a run's report."""

METRIC_DESCRIPTIONS = {
    "accuracy": "Faces with the correct label, pooled over all scans.",
    "miou": "Intersection over union (IoU) of predicted and true faces, averaged over the classes that occur.",
    "miou_paper": "Each scan's mean IoU over all classes, averaged over scans. An absent class scores 100.",
    "tooth_iou": "IoU averaged over all true teeth of 30 faces or more; a missed tooth scores 0.",
    "all_teeth_right": "Scans in which every such tooth has an IoU over 50.",
    "tla": "Teeth localisation accuracy: exp(-distance) of predicted from true tooth centres, in units of tooth size.",
    "tsa": "Teeth segmentation accuracy: vertices correctly labelled as tooth or gingiva.",
    "tir": "Teeth identification rate: matched teeth that are close together and have the same number.",
    "challenge_score": "The mean of tla, tsa and tir.",
    "border_iou": "IoU of the predicted and the true faces along label borders. It is lower on finer meshes.",
    "border_mm": "Mean distance in millimetres between predicted and true borders. Lower is better.",
}
# Logged during training, and plotted if the stage has them.
CURVE_DESCRIPTIONS = {
    "loss": "The objective that the stage minimises. Values of different methods or stages are not comparable.",
    "accuracy": "Percentage of faces with the correct label; for the probe, of tokens.",
    "miou_paper": METRIC_DESCRIPTIONS["miou_paper"],
    "codes_used": "Distinct dVAE codes chosen in a batch. Very few indicates a collapsed codebook.",
    "code_accuracy": "Percentage of masked patches whose dVAE code is predicted correctly.",
    "learning_rate": "The optimiser's step size: a linear warm-up, then cosine decay.",
}

# The report's glossary. Each term links here from wherever it stands.
held-out: Real clips that no training saw. Their patients are not among the training patients, as far as those are known.
weights: The numbers that a network learns. Training saves several sets of them, and one becomes the model.
tokenizer: The network that compresses clips for the generator, and turns its output back into pictures.
generator: The network that makes a new compressed clip from random numbers.
reconstructed: Real clips after a trip through the tokenizer. A fault in these is the tokenizer's, and no generator can mend it.
classifier: A ridge regression (a plain linear fit) that sees up to 16 real and 16 generated clips, and must then sort others.
features: Numbers that describe a clip, such as its contrast in each part of the picture.
interval: The range in brackets. With other patients, the figure would lie in such a range 95 times in 100.
kernel distance: How far two sets of clips lie apart, in units of the distance between two real clips. It can miss what the classifier sees.
density: Whether the clips lie where real ones are common. A low value means clips unlike any real one.
coverage: The share of real clips that have one of these clips nearby. A low value means that kinds of clip are missing.
spread: How much the clips differ from each other, as a multiple of how much real ones do.
seam: The networks work on squares of pixels. This is the step in brightness across the worst border between squares.
stutter: The change from one frame to the next where it is worst, over the changes just before and after.
flicker: The mean change between neighbouring frames.
travel: The mean change of the coarse picture over 8 frames.
predictor: A network that learns to read a label from a clip. It shares nothing with the generator's training.
R²: The share of the label's variation that is predicted. 1 is perfect, and 0 is no better than guessing the mean.
weighted kappa: Agreement on a graded label, where a miss by more grades counts more. 1 is perfect, and 0 is guessing.
AUC: How well the classes are told apart. 1 is perfect, and 0.5 is guessing.
balanced accuracy: The share of right answers, with each class counting equally.
skill: The balanced accuracy, or R², on a scale from 0 for guessing to 1 for no error.
recall: The share of a class's clips that are called by that class.
F1: A score for one class that falls both with missed clips and with false alarms. 1 is perfect.
self-training: The predictor guesses the missing labels of real clips, and is trained again with the surest guesses. It needs no generator.
fair: Whether the predictor had every labelled clip that the generator had. If not, a gain may just pass those on.
flagged: More like a training clip than 95% of unseen real clips are. So about one clip in 20 is flagged by chance.
threshold: The similarity above which a clip is flagged. Identical clips have 1.
calibration clips: Real clips that show how alike two patients' clips get without copying.
Dice: The overlap of two masks, averaged over their classes. 1 is perfect, and 0 is no overlap.
completion: The model is shown some frames of a real clip, and fills in the hidden ones.
PSNR: Peak signal-to-noise ratio, in decibels. Each 6 dB more halves the error in the pixels.
SSIM: Structural similarity of two pictures, which is 1 if they are the same.
